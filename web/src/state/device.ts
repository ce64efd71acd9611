/** The model in this tab. It is given no server, so nothing that it is handed can leave the device. */

import { type GenerateOptions, type ImagePart, type Message, Model, type OnToken, type Progress } from "inlaid";
import { codeOf } from "../advice";
import { changed } from "./changes";
import { type Prompt, toMessages } from "./prompt";
import { type EncodeOptions, Runner, streamed } from "./runner";

export class Device extends Runner {
  readonly place = "device";
  model: Model | undefined;
  /** The latest report on each file of weights. */
  readonly downloads = new Map<string, Progress>();
  readonly #disposal = new AbortController();
  #loading: Promise<Model> | undefined;

  constructor(
    readonly name: string,
    readonly endpoint: string,
  ) {
    super();
  }

  get ready(): boolean {
    return this.model !== undefined;
  }

  get loading(): boolean {
    return this.#loading !== undefined && !this.model;
  }

  load(): Promise<Model> {
    this.#loading ??= this.#load();
    return this.#loading;
  }

  dispose(): void {
    this.#disposal.abort();
    this.model?.dispose();
  }

  async encodePart(part: ImagePart, options: EncodeOptions): Promise<void> {
    let began: number | undefined;
    const onProgress = (progress: Progress) => {
      if (progress.stage !== "encode") return;
      began ??= performance.now();
      options.onProgress?.(progress);
    };
    const [features] = await this.#use((model) => model.encode([part], { ...options, onProgress }));
    if (began === undefined) return;
    this.pace = (performance.now() - began) / 1000 / (features?.dims[0] ?? 1);
    withStorage((storage) => storage.setItem(this.#paceKey, String(this.pace)));
  }

  glance(messages: Message[], options: GenerateOptions) {
    return this.#use((model) => model.generate(messages, { ...options, cache: false }));
  }

  protected write(prompt: Prompt, options: GenerateOptions, onToken: OnToken) {
    return this.#use((model) => streamed(model, toMessages(prompt), options, onToken));
  }

  get #paceKey(): string {
    return `inlaid pace ${this.model?.device} ${this.name}`;
  }

  async #use<T>(work: (model: Model) => Promise<T>): Promise<T> {
    const model = await this.load();
    try {
      return await work(model);
    } catch (error) {
      if (codeOf(error) === "worker_died" && model === this.model) this.#fail(error);
      throw error;
    }
  }

  async #load(): Promise<Model> {
    this.failure = undefined;
    this.downloads.clear();
    changed();
    try {
      this.model = await Model.fromPretrained(this.name, {
        endpoint: this.endpoint,
        signal: this.#disposal.signal,
        onProgress: (progress) => {
          if (progress.file?.startsWith("onnx/")) this.downloads.set(progress.file, progress);
          changed();
        },
      });
    } catch (error) {
      this.#fail(error);
      throw error;
    }
    this.pace = Number(withStorage((storage) => storage.getItem(this.#paceKey))) || undefined;
    changed();
    return this.model;
  }

  /** Gives the model up. The next `load` starts afresh. */
  #fail(error: unknown): void {
    this.model?.dispose();
    [this.failure, this.model, this.#loading] = [error, undefined, undefined];
    changed();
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
