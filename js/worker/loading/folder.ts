/** A model's files, on disk or behind a URL. `inlaid/core/storage` decides what to ask for, and what to keep. */

import type { Location } from "../../api/protocol";
import type { Progress } from "../../api/types";
import { HostFailure } from "../host";
import { Queues } from "../queue";
import type { Stored, System } from "../system";
import { type Answer, Deadline, describe, Transfer } from "./transfer";

export interface Watch {
  signal: AbortSignal;
  report(progress: Progress): void;
}

export type Wanted = [name: string, key: string, tag: string, size: number];

/** So that two models which load at once download a file once. */
const turns = new Queues<string>();

export class Folder {
  readonly #transfers = new Map<string, Transfer>();
  /** The bytes that have come of each file in this load, and its size. */
  readonly #bytes = new Map<string, { done: number; total: number }>();

  constructor(
    private readonly system: System,
    private readonly location: Location,
  ) {}

  async describe() {
    const { url, hub, revision = "", offline = false, network = null } = this.location;
    if (!this.#onDisk) await this.system.downloads.sweep?.();
    else if (!(await this.system.disk?.find(new URL(url)))) throw new HostFailure("missing");
    return { kind: this.#onDisk ? "disk" : hub ? "hub" : "site", id: url, revision, offline, network, shared: false };
  }

  async ask(commit: string | null, name: string, seconds: number, { signal }: Watch): Promise<Answer> {
    const deadline = new Deadline(seconds, signal);
    const request = (method: string) => deadline.wait(this.#request(commit, name, method, {}, deadline));
    try {
      let response = await request("HEAD");
      if ([405, 501].includes(response.status)) response = await request("GET"); // the server has no HEAD
      response.body?.cancel().catch(() => {});
      return describe(response);
    } catch (error) {
      signal.throwIfAborted();
      return deadline.explain(error);
    }
  }

  /** Counts files towards the overall total before any of them starts. */
  expect(files: Wanted[]): void {
    for (const [name, , , total] of files) if (!this.#bytes.has(name)) this.#bytes.set(name, { done: 0, total });
  }

  #report(file: string, done: number, total: number, watch: Watch): void {
    // A compressed answer has more bytes than its header says, or says nothing.
    this.#bytes.set(file, { done, total: Math.max(done, total, this.#bytes.get(file)?.total ?? 0) });
    const sum = (key: "done" | "total") => [...this.#bytes.values()].reduce((bytes, own) => bytes + own[key], 0);
    watch.report({ stage: "download", file, done, total, overall: { done: sum("done"), total: sum("total") } });
  }

  download(commit: string | null, [name, key, tag]: Wanted, seconds: number, watch: Watch) {
    const { downloads } = this.system;
    const url = this.#cached(key);
    return turns.run(url, async (): Promise<Answer> => {
      const kept = await downloads.get(url);
      if (tag && kept?.tag === tag) {
        this.#bytes.delete(name);
        return { status: 200, file: kept.file };
      }
      const transfer = this.#transfers.get(key) ?? new Transfer(() => downloads.draft(url));
      this.#transfers.set(key, transfer);
      const deadline = new Deadline(seconds, watch.signal);
      return transfer.attempt(
        (headers) => this.#request(commit, name, "GET", headers, deadline),
        deadline,
        (done, total) => this.#report(name, done, total, watch),
      );
    });
  }

  async abandon(): Promise<void> {
    const transfers = [...this.#transfers.values()];
    this.#transfers.clear();
    await Promise.all(transfers.map((transfer) => transfer.discard()));
  }

  async kept(key: string): Promise<Stored | undefined> {
    if (this.#onDisk) return this.system.disk?.find(new URL(key, this.location.url));
    const [kept, tag] = [await this.system.downloads.get(this.#cached(key)), key.split("#")[1]];
    return tag === undefined || decodeURIComponent(tag) === kept?.tag ? kept?.file : undefined;
  }

  drop(key: string): Promise<void> {
    return this.system.downloads.delete(this.#cached(key));
  }

  /**
   * Release 0.1.0 kept each file under its own URL, and wrote a newer one over it. It may still share the cache, so the
   * key of such a file ends in the tag that it has now.
   */
  async inherited() {
    const { downloads } = this.system;
    const base = this.#base(null);
    const files: Record<string, object | null> = {};
    for (const folder of ["", "onnx/", "additional_chat_templates/"]) {
      for (const name of (await downloads.list(base + folder)).map((name) => folder + name)) {
        const { tag = "", file } = (await downloads.get(base + name)) ?? {};
        if (file) files[name] = { tag, size: file.blob.size, key: `${base}${name}#${encodeURIComponent(tag)}` };
        else if (tag === "absent") files[name] = null;
      }
    }
    const revision = this.location.revision ?? "";
    return Object.keys(files).length ? { revision, commit: null, files, inherited: true } : null;
  }

  get #onDisk(): boolean {
    return this.location.url.startsWith("file:");
  }

  #base(commit: string | null): string {
    const { url, hub, revision = "" } = this.location;
    return new URL(hub ? `${encodeURIComponent(commit ?? revision)}/` : ".", url).href;
  }

  /** Where the cache has a key's file. Nothing is ever fetched from there. */
  #cached(key: string): string {
    return new URL(key.replace(/#.*/, ""), new URL(".inlaid/", this.location.url)).href;
  }

  #request(commit: string | null, name: string, method: string, given: Record<string, string>, { signal }: Deadline) {
    const { hub, token } = this.location;
    // `fetch` itself drops the token at a redirect to another origin.
    const headers = hub && token ? { ...given, authorization: `Bearer ${token}` } : given;
    return fetch(new URL(name, this.#base(commit)), { method, headers, signal, cache: "no-store" });
  }
}
