/** The model in one place: its loading, and how fast it encodes there. */

import { Model, type Progress } from "inlaid";
import { changed } from "./changes";

export type Place = "device" | "server";

export class Runner {
  model: Model | undefined;
  failure: unknown;
  /** The latest report on each file of weights. */
  readonly downloads = new Map<string, Progress>();
  #loading: Promise<Model> | undefined;
  #pace: number | undefined;

  /** The device's runner is given no server, so nothing that it is handed can leave the device. */
  constructor(
    readonly name: string,
    readonly server?: string,
  ) {}

  get place(): Place {
    return this.server ? "server" : "device";
  }

  get loading(): boolean {
    return this.#loading !== undefined && !this.model;
  }

  /** Seconds of encoding for each image token, once that has been measured. */
  get pace(): number | undefined {
    return this.#pace;
  }

  set pace(seconds: number) {
    this.#pace = seconds;
    if (!this.server) withStorage((storage) => storage.setItem(this.#paceKey, String(seconds)));
    changed();
  }

  load(): Promise<Model> {
    this.#loading ??= this.#load();
    return this.#loading;
  }

  /** Gives the model up. The next `load` starts afresh. */
  fail(error: unknown): void {
    this.model?.dispose();
    [this.failure, this.model, this.#loading] = [error, undefined, undefined];
    changed();
  }

  get #paceKey(): string {
    return `inlaid pace ${this.model?.device} ${this.name}`;
  }

  async #load(): Promise<Model> {
    this.failure = undefined;
    this.downloads.clear();
    changed();
    try {
      this.model = await Model.fromPretrained(this.name, {
        fallback: this.server ? { url: this.server, runOn: "server" } : undefined,
        onProgress: (progress) => {
          if (progress.file?.startsWith("onnx/")) this.downloads.set(progress.file, progress);
          changed();
        },
      });
    } catch (error) {
      this.fail(error);
      throw error;
    }
    this.#pace = Number(withStorage((storage) => storage.getItem(this.#paceKey))) || undefined;
    changed();
    return this.model;
  }
}

/** A browser may forbid storage. The pace is then measured on each visit. */
function withStorage<T>(use: (storage: Storage) => T): T | undefined {
  try {
    return use(localStorage);
  } catch {
    return undefined;
  }
}
