import type { Images } from "./encoder";
import { InlaidError, InputError } from "./errors";
import { portable } from "./portable";
import { Processor } from "./processor";
import { type Description, Remote } from "./remote";
import { Server } from "./server";
import type { Tensor } from "./tensor";
import type { Conversation, GenerateOptions, MediaOptions, ModelOptions, Place, Reply, ReplyStream } from "./types";

type OnText = (text: string) => void;

/** Answers a conversation. Send the whole of it each time: what has not changed is not computed again. */
export class Model {
  readonly #load: (options: MediaOptions) => Promise<Remote>;
  readonly #server: Server | undefined;
  readonly #disposal = new AbortController();
  #runOn: Place;
  #loading: Promise<Remote> | undefined;
  #local: Remote | undefined;
  #failure: InlaidError | undefined;

  private constructor(name: string | URL, { fallback, signal, ...options }: ModelOptions) {
    this.#server = fallback && new Server(fallback);
    this.#runOn = fallback ? (fallback.runOn ?? "auto") : "device";
    this.#load = ({ signal, onProgress = options.onProgress }) =>
      Remote.load("Model", name, { ...options, signal, onProgress });
  }

  /**
   * Loads an ONNX folder, such as `inlaid export` writes. `name` is as for `Processor`.
   * With a `fallback`, a model that cannot load here still resolves, and answers from the server.
   */
  static async fromPretrained(name: string | URL, options: ModelOptions = {}): Promise<Model> {
    const model = new Model(name, options);
    await model.#route(
      { signal: options.signal },
      async () => {},
      async () => {},
    );
    return model;
  }

  /** What runs the model here, or `"server"` while it is not loaded here. */
  get device(): Description["device"] | "server" {
    return this.#local?.description.device ?? "server";
  }

  /** The weights that each graph runs with. */
  get dtypes(): Description["dtypes"] {
    return this.#local?.description.dtypes ?? {};
  }

  /** Why each better device is not the one in use. */
  get deviceNotes(): string[] {
    return [...(this.#local?.description.deviceNotes ?? []), ...(this.#failure ? [this.#failure.message] : [])];
  }

  /** Shares this model's cache. It is there while the model is loaded on the device. */
  get processor(): Processor {
    if (!this.#local) throw new InlaidError("device_unavailable", "the model is not loaded here: load a Processor");
    return new Processor(this.#local);
  }

  /** Each picture's `(tokens, hidden)` features. Encode a picture early, and a later question about it starts sooner. */
  async encode(images: Images, options: MediaOptions & { runOn?: Place } = {}): Promise<Tensor<"float32">[]> {
    const given = await portable(Array.isArray(images) ? images : [images]);
    return this.#route(
      options,
      (local, rest, split) => (split ? split.encode(given, rest) : local.call("encode", [given], rest)),
      (server, rest) => server.encode(given, rest),
    );
  }

  generate(messages: Conversation, options: GenerateOptions = {}): Promise<Reply> {
    return this.#generate(messages, options, undefined);
  }

  /** Starts a reply at once. No piece ends inside a character. */
  stream(messages: Conversation, options: GenerateOptions = {}): ReplyStream {
    const leaving = new AbortController();
    const signal = AbortSignal.any([leaving.signal, ...(options.signal ? [options.signal] : [])]);
    const pieces: string[] = [];
    let [ended, wake] = [false, () => {}];
    const reply = this.#generate(messages, { ...options, signal }, (text) => {
      pieces.push(text);
      wake();
    });
    const end = () => {
      ended = true;
      wake();
    };
    reply.then(end, end);
    return {
      reply,
      async *[Symbol.asyncIterator]() {
        try {
          while (pieces.length > 0 || !ended) {
            signal.throwIfAborted();
            if (pieces.length > 0) yield pieces.shift() as string;
            else
              await new Promise<void>((resolve) => {
                wake = resolve;
              });
          }
          await reply;
        } finally {
          leaving.abort();
        }
      },
    };
  }

  /** Frees its memory, and rejects its pending calls. */
  async dispose(): Promise<void> {
    this.#disposal.abort(new InlaidError("disposed", "this object has been disposed"));
    await (await this.#loading?.catch(() => undefined))?.dispose();
  }

  async #generate(messages: Conversation, options: GenerateOptions, onText: OnText | undefined): Promise<Reply> {
    const [given, images] = await portable([messages, options.images] as const);
    let spoken = false;
    const speak = (text: string) => {
      spoken ||= onText !== undefined;
      onText?.(text);
    };
    return this.#route(
      { ...options, images },
      async (local, rest, split) => {
        const [sent, own] = split ? await split.withFeatures(given, rest, new Processor(local)) : [given, rest];
        return {
          ...(await local.call<Reply>("generate", [sent], own, ({ text }) => text && speak(text))),
          ranOn: split ? "split" : "device",
        };
      },
      (server, rest) => server.generate(given, rest, speak),
      () => !spoken,
    );
  }

  /** Runs a call where it should. A reply that has begun to stream is never begun again elsewhere. */
  async #route<T>(
    { runOn = this.#runOn, ...given }: GenerateOptions,
    here: (local: Remote, options: GenerateOptions, split?: Server) => Promise<T>,
    there: (server: Server, options: GenerateOptions) => Promise<T>,
    mayMove = () => true,
  ): Promise<T> {
    const signal = AbortSignal.any([this.#disposal.signal, ...(given.signal ? [given.signal] : [])]);
    const [options, server] = [{ ...given, signal }, this.#server];
    signal.throwIfAborted();
    if (!["auto", "device", ...(server ? ["server", "split"] : [])].includes(runOn)) {
      throw new InputError("invalid_option", `runOn must be "auto", "device" or, with a fallback, "server" or "split"`);
    }
    if (server && (runOn === "server" || (runOn === "auto" && this.#failure))) return there(server, options);
    try {
      return await here(await this.#loaded(options), options, runOn === "split" ? server : undefined);
    } catch (error) {
      const deviceFailed = error instanceof InlaidError && !(error instanceof InputError) && !signal.aborted;
      if (!(server && runOn === "auto" && deviceFailed)) throw error;
      this.#failure = error;
      if (!mayMove()) throw error;
      return there(server, options);
    }
  }

  async #loaded(options: MediaOptions): Promise<Remote> {
    // A load that another call began, and that failed or was cancelled, is no reason for this one not to try.
    const earlier = this.#loading?.catch(() => undefined);
    this.#loading = (async () => (await earlier) ?? this.#load(options))();
    this.#local = await this.#loading;
    return this.#local;
  }
}
