/**
 * The model on an `inlaid serve`.
 *
 * A silent call may be a slow one, so the server is also asked every few seconds whether it is there. If it is not,
 * every call ends at once. Pictures are uploaded one by one, and a question names them by uuid.
 */

import {
  type GenerateOptions,
  type ImagePart,
  InlaidError,
  type Message,
  Model,
  type OnToken,
  type Part,
} from "inlaid";
import { codeOf } from "../advice";
import { changed } from "./changes";
import type { Picture } from "./picture";
import { type Prompt, picturesIn, toMessages } from "./prompt";
import { type EncodeOptions, Runner, streamed } from "./runner";

const CHECK_EVERY_MS = 2000;
/** A server that is there, and sends nothing for this long, is given up on. */
const SILENCE_SECONDS = 60;

export class Server extends Runner {
  readonly place = "server";
  /** The most tokens that it gives a picture, whatever a call asks for. */
  maxImageTokens: number | undefined;
  readonly #model: Promise<Model>;
  /** The budget at which each picture was uploaded. */
  readonly #uploaded = new WeakMap<Picture, number | undefined>();
  readonly #overdue = new Set<symbol>();
  #connected = false;
  #calls = new AbortController();
  #checking: Promise<void> | undefined;
  #timer: ReturnType<typeof setInterval> | undefined;

  constructor(
    name: string,
    readonly url: string,
    readonly patienceSeconds: number,
  ) {
    super();
    // This sends nothing. One model serves the whole visit, because its uuids belong to its own cache salt.
    this.#model = Model.fromPretrained(name, { fallback: { url, runOn: "server", silenceSeconds: SILENCE_SECONDS } });
  }

  get host(): string {
    return new URL(this.url).host;
  }

  get ready(): boolean {
    return this.#connected;
  }

  /** Whether it is there, and yet a call has heard nothing for a while. */
  get slow(): boolean {
    return this.#overdue.size > 0;
  }

  /** Starts checking on the server, until `dispose`. */
  async load(): Promise<Model> {
    this.#timer ??= setInterval(() => this.#check().catch(() => {}), CHECK_EVERY_MS);
    if (!this.#connected) await this.#check();
    return this.#model;
  }

  /** Ends all contact. It can be loaded again. */
  dispose(): void {
    clearInterval(this.#timer);
    this.#timer = this.#checking = undefined;
    this.#disconnect(undefined);
  }

  override async encode(picture: Picture, options: EncodeOptions): Promise<void> {
    if (this.#uploaded.has(picture) && this.#uploaded.get(picture) === options.maxImageTokens) return;
    await super.encode(picture, options);
    this.#uploaded.set(picture, options.maxImageTokens);
  }

  async encodePart(part: ImagePart, options: EncodeOptions): Promise<void> {
    const began = performance.now();
    const [features] = await this.#call(options, (model, signal) => model.encode([part], { ...options, signal }));
    // A server reports no tiles. Only its first picture is certain to be new to it.
    this.pace ??= (performance.now() - began) / 1000 / (features?.dims[0] ?? 1);
  }

  glance(messages: Message[], options: GenerateOptions) {
    return this.#stream(messages, options, () => {});
  }

  /** A picture that the server lacks is uploaded. A video, or a picture that it has lost again, goes in the question. */
  protected async write(prompt: Prompt, options: GenerateOptions, onToken: OnToken) {
    const [missed, enclosed] = [new Set<Picture>(), new Set<Picture>()];
    const partOf = (picture: Picture): Part => ({
      ...(enclosed.has(picture) ? picture.part : { type: picture.kind }),
      uuid: this.uuidOf(picture),
    });
    for (;;) {
      try {
        return await this.#stream(toMessages(prompt, partOf), options, onToken);
      } catch (error) {
        const lacking = picturesIn(prompt).filter((picture) => isMissing(error, picture) && !enclosed.has(picture));
        if (lacking.length === 0) throw error;
        for (const picture of lacking) {
          this.#uploaded.delete(picture);
          if (picture.kind === "video" || missed.has(picture)) enclosed.add(picture);
          else await this.encode(picture, { maxImageTokens: options.maxImageTokens, signal: options.signal });
          missed.add(picture);
        }
      }
    }
  }

  protected override uuidOf({ id }: Picture): string {
    return id;
  }

  #stream(messages: Message[], options: GenerateOptions, onToken: OnToken) {
    return this.#call(options, (model, signal, heard) =>
      streamed(model, messages, { ...options, signal }, (event) => {
        heard();
        onToken(event);
      }),
    );
  }

  async #call<T>(
    { signal }: GenerateOptions,
    work: (model: Model, signal: AbortSignal, heard: () => void) => Promise<T>,
  ): Promise<T> {
    signal?.throwIfAborted();
    const [model, call] = [await this.load(), Symbol()];
    let timer: ReturnType<typeof setTimeout> | undefined;
    const forget = () => {
      clearTimeout(timer);
      if (this.#overdue.delete(call)) changed();
    };
    const heard = () => {
      forget();
      timer = setTimeout(() => this.#overdue.add(call) && changed(), this.patienceSeconds * 1000);
    };
    try {
      heard();
      return await work(model, AbortSignal.any([this.#calls.signal, ...(signal ? [signal] : [])]), heard);
    } finally {
      forget();
    }
  }

  #check(): Promise<void> {
    const { signal } = this.#calls;
    this.#checking ??= this.#greet(AbortSignal.any([signal, AbortSignal.timeout(this.patienceSeconds * 1000)])).then(
      () => {
        [this.#connected, this.failure, this.#checking] = [true, undefined, undefined];
        changed();
      },
      (cause) => {
        signal.throwIfAborted();
        this.#checking = undefined;
        this.#disconnect(cause instanceof InlaidError ? cause : new InlaidError("server", String(cause)));
        throw this.failure;
      },
    );
    return this.#checking;
  }

  /** The first request of a connection also learns the server's limit. */
  async #greet(signal: AbortSignal): Promise<void> {
    const route = this.#connected ? "ready" : "v1/models";
    const response = await fetch(`${this.url}/${route}`, { signal, cache: "no-store" });
    const { error, data } = await response.json();
    if (!response.ok) throw new InlaidError(error.code, error.message);
    if (data) this.maxImageTokens = data[0].max_image_tokens ?? undefined;
  }

  #disconnect(failure: unknown): void {
    this.#calls.abort(failure);
    [this.#calls, this.#connected, this.failure] = [new AbortController(), false, failure];
    changed();
  }
}

function isMissing(error: unknown, { id }: Picture): boolean {
  const missing = codeOf(error) === "uuid_miss" ? ((error as InlaidError).details.missing as { uuid: string }[]) : [];
  return missing.some(({ uuid }) => uuid === id);
}
