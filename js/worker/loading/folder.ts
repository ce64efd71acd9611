/** A model's files, on disk or behind a URL. A download is kept, and used again while the server says it is current. */

import type { Location } from "../../api/protocol";
import type { Progress } from "../../api/types";
import { HostFailure } from "../host";
import { Queues } from "../queue";
import type { Stored, System } from "../system";

export interface Watch {
  signal: AbortSignal;
  report(progress: Progress): void;
}

const ABSENT = "absent";
const STALL_MS = 60_000;

/** So that two models which load at once download a file once. */
const turns = new Queues<string>();

export class Folder {
  readonly #early = new Map<string, Promise<Stored | undefined>>();

  constructor(
    private readonly system: System,
    private readonly location: Location,
  ) {}

  /** Starts on files that will be asked for, while Python is starting. */
  prefetch(names: string[], watch: Watch): void {
    for (const name of names) {
      const file = this.get(name, watch);
      file.catch(() => {});
      this.#early.set(name, file);
    }
  }

  async has(name: string, { signal }: Watch): Promise<boolean> {
    const url = this.#url(name);
    if (url.protocol === "file:") return (await this.system.disk?.find(url)) !== undefined;
    const head = await this.#request(name, "HEAD", signal);
    if (head === "unreachable") return (await this.system.downloads.get(url.href))?.file !== undefined;
    // A single-page host answers for a missing file with its index page.
    return head !== ABSENT && !head.headers.get("content-type")?.startsWith("text/html");
  }

  async get(name: string, watch: Watch): Promise<Stored | undefined> {
    const [url, early] = [this.#url(name), this.#early.get(name)];
    if (this.#early.delete(name)) return early;
    if (url.protocol !== "file:") return turns.run(url.href, () => this.#download(name, url.href, watch));
    if (!(await this.system.disk?.find(new URL(this.location.url)))) throw new HostFailure("missing");
    return this.system.disk?.find(url);
  }

  async forget(name: string): Promise<void> {
    await this.system.downloads.delete(this.#url(name).href);
  }

  #url(name: string): URL {
    return new URL(name, this.location.url);
  }

  async #download(name: string, url: string, { signal, report }: Watch): Promise<Stored | undefined> {
    const { downloads } = this.system;
    const [kept, head] = await Promise.all([downloads.get(url), this.#request(name, "HEAD", signal)]);
    if (head === "unreachable") {
      if (!kept) throw new HostFailure("offline", url);
      return kept.file;
    }
    const version = head === ABSENT ? ABSENT : versionOf(head);
    if (version && kept?.version === version) return kept.file;

    const stalled = new AbortController();
    const timer = () => setTimeout(() => stalled.abort(), STALL_MS);
    let [done, reported, stall] = [0, 0, timer()];
    try {
      const response =
        head === ABSENT ? head : await this.#request(name, "GET", AbortSignal.any([signal, stalled.signal]));
      if (response === "unreachable") throw new HostFailure("offline", url);
      if (response === ABSENT) return void (await downloads.put(url, ABSENT, null));
      const total = response.headers.has("content-encoding") ? 0 : Number(response.headers.get("content-length"));
      const counted = new TransformStream<Uint8Array, Uint8Array>({
        transform(chunk, controller) {
          clearTimeout(stall);
          [stall, done] = [timer(), done + chunk.length];
          if (performance.now() - reported > 100) {
            reported = performance.now();
            report({ stage: "download", file: name, done, total });
          }
          controller.enqueue(chunk);
        },
        flush: () => report({ stage: "download", file: name, done, total: done }),
      });
      return await downloads.put(url, version, (response.body ?? new Blob().stream()).pipeThrough(counted));
    } catch (error) {
      if (error instanceof HostFailure) throw error;
      throw new HostFailure(stalled.signal.aborted ? "timeout" : "broken", `${url}: ${(error as Error).message}`);
    } finally {
      clearTimeout(stall);
    }
  }

  async #request(name: string, method: string, signal: AbortSignal): Promise<Response | typeof ABSENT | "unreachable"> {
    const { hub, token, offline } = this.location;
    if (offline) return "unreachable";
    // `fetch` itself drops the token at a redirect to another origin.
    const headers: HeadersInit = hub && token ? { authorization: `Bearer ${token}` } : {};
    const limited = method === "HEAD" ? AbortSignal.any([signal, AbortSignal.timeout(STALL_MS / 3)]) : signal;
    const response = await fetch(this.#url(name), { method, headers, signal: limited, cache: "no-store" }).catch(
      () => {},
    );
    if (!response) return "unreachable";
    const { status } = response;
    if (response.ok || (method === "HEAD" && [405, 501].includes(status))) return response;
    await response.body?.cancel();
    if (/^(Repo|Revision)NotFound/.test(response.headers.get("x-error-code") ?? "") && status === 404) {
      throw new HostFailure("missing", "HTTP 404");
    }
    // A storage bucket says "forbidden" for a file that it does not have.
    if (status === 404 || (status === 403 && !hub && name !== "config.json")) return ABSENT;
    if (status === 401 || status === 403) throw new HostFailure("denied", `HTTP ${status}`);
    if (method === "HEAD") return "unreachable";
    throw new HostFailure("broken", `${response.url}: HTTP ${status}`);
  }
}

/** Empty where the server gives no way to tell whether a file has changed. It is then downloaded each time. */
function versionOf({ ok, headers }: Response): string {
  const tag = headers.get("etag") ?? headers.get("last-modified");
  return ok && tag ? `${tag} ${headers.get("content-length")}` : "";
}
