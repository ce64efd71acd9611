/** A processor, encoder or model in the worker. */

import { platform } from "#platform";
import { type Connection, connect } from "./connection";
import { InlaidError, InputError } from "./errors";
import { Outgoing } from "./outgoing";
import { portable } from "./portable";
import type { Location } from "./protocol";
import type { CallOptions, Device, GraphName, LoadOptions, OnToken } from "./types";

const HUB_ID = /^\w[\w.-]*\/\w[\w.-]*$/;
const FAMILY_MS = 60_000;

export interface Description {
  device: Device;
  dtypes: Partial<Record<GraphName, string>>;
  deviceNotes: string[];
}

export class Remote {
  description!: Description;
  readonly #connection: Connection = connect();
  readonly #target = this.#connection.reserve();

  static async load(kind: string, name: string | URL, options: LoadOptions): Promise<Remote> {
    const {
      families = [],
      revision,
      token,
      endpoint,
      offline,
      network,
      ...rest
    } = options as LoadOptions & { network?: unknown };
    options.signal?.throwIfAborted();
    const location = { ...locate(String(name), options), network };
    const sources = await Promise.all(families.map((file) => readFamily(String(file), options.signal)));
    const remote = new Remote();
    try {
      remote.description = await remote.call("load", [kind, location, location.name, sources], rest);
      return remote;
    } catch (error) {
      remote.dispose(); // not awaited: a cancelled call rejects at once, even while the worker is starting
      throw error;
    }
  }

  async call<T>(method: string, given: unknown[], options: CallOptions = {}, onToken?: OnToken): Promise<T> {
    const { signal, onProgress, ...rest } = options ?? {};
    const media = new Outgoing();
    const request = { method, target: this.#target, arguments: given, options: rest };
    const call = { ...(await portable(request, media.add)), blobs: media.blobs };
    try {
      return await this.#connection.call<T>(call, media, signal, (event) =>
        "token" in event ? onToken?.(event.token) : onProgress?.(event.progress),
      );
    } catch (error) {
      if ((error as Error)?.name !== "DataCloneError" || error === signal?.reason) throw error;
      throw new InputError("invalid_source", `a picture has been closed, or is from another origin: ${error}`);
    }
  }

  dispose(): Promise<void> {
    return this.#connection.dispose(this.#target);
  }
}

function locate(name: string, { revision = "main", token, endpoint, offline }: LoadOptions): Location {
  const url = platform.locate(name, HUB_ID.test(name));
  if (url) {
    url.pathname = url.pathname.replace(/\/?$/, "/");
    return { name, url: url.href, hub: false, offline };
  }
  const hub = (endpoint ?? platform.environment("HF_ENDPOINT") ?? "https://huggingface.co").replace(/\/$/, "");
  return {
    name,
    url: `${hub}/${name}/resolve/`,
    hub: true,
    revision,
    token: token ?? platform.environment("HF_TOKEN"),
    offline: offline ?? /^(1|true|yes|on)$/i.test(platform.environment("HF_HUB_OFFLINE") ?? ""),
  };
}

async function readFamily(file: string, signal?: AbortSignal): Promise<string> {
  const deadline = AbortSignal.any([AbortSignal.timeout(FAMILY_MS), ...(signal ? [signal] : [])]);
  try {
    return await (await platform.read(platform.locate(file, false) as URL, deadline)).text();
  } catch (error) {
    signal?.throwIfAborted();
    throw new InlaidError("file_not_found", `cannot read the family file ${file}: ${(error as Error).message}`);
  }
}
