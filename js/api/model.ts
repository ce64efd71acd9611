import type { Images } from "./encoder";
import { InlaidError, InputError } from "./errors";
import { portable } from "./portable";
import { Processor } from "./processor";
import { type Description, Remote } from "./remote";
import { plainFormat, validated } from "./schema";
import { type Route, Server } from "./server";
import { replyStream } from "./stream";
import type { Tensor } from "./tensor";
import type {
  Conversation,
  Drawing,
  DrawOptions,
  GenerateOptions,
  MediaOptions,
  ModelOptions,
  OnToken,
  Place,
  Reply,
  ReplyStream,
} from "./types";

/**
 * The errors which say that this device cannot get or run the model. Only these send anything to the fallback.
 * Any other is a mistake in the app or in the model's folder, and no reason to upload anyone's pictures.
 */
const DEVICE_FAILURES = [
  "asset",
  "device_unavailable",
  "download_failed",
  "model_file_damaged",
  "model_offline",
  "runtime",
  "worker_died",
];

/** One call, and how to make it in each place. */
interface Job<T> {
  route: Route;
  given: unknown;
  here(local: Remote, options: GenerateOptions, split?: Server): Promise<T>;
  there(server: Server, options: GenerateOptions): Promise<T>;
  /** A reply that has begun to stream is never begun again elsewhere. */
  begun?(): boolean;
}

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
    this.#server = fallback && new Server(fallback, options.limits);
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
    const nothing = async () => {};
    await model.#run({ route: "features", given: [], here: nothing, there: nothing }, { signal: options.signal });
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
    const job: Job<Tensor<"float32">[]> = {
      route: "features",
      given,
      here: (local, rest, split) => (split ? split.encode(given, rest) : local.call("encode", [given], rest)),
      there: (server, rest) => server.encode(given, rest),
    };
    return this.#run(job, options);
  }

  generate<Parsed = unknown>(messages: Conversation, options: GenerateOptions<Parsed> = {}): Promise<Reply<Parsed>> {
    return this.#generate(messages, options);
  }

  /** Starts a reply at once. No piece ends inside a character. */
  stream<Parsed = unknown>(messages: Conversation, options: GenerateOptions<Parsed> = {}): ReplyStream<Parsed> {
    return replyStream((signal, onToken) => this.#generate(messages, { ...options, signal }, onToken), options.signal);
  }

  /** A reply to each conversation, as `generate` would give it. They are written together. */
  async batch<Parsed = unknown>(
    conversations: readonly Conversation[],
    options: GenerateOptions<Parsed> = {},
  ): Promise<Reply<Parsed>[]> {
    if (!Array.isArray(conversations))
      throw new InputError("invalid_message", "a batch must be a list of conversations");
    if (options.images != null && conversations.length > 1) {
      throw new InputError("invalid_option", "in a batch, images go in the messages and not in an option");
    }
    const [given, plain] = await snapshot(conversations, options);
    const job: Job<Reply[]> = {
      route: "chat/completions",
      given,
      async here(local, rest, split) {
        const sent: Conversation[] = [];
        let own = rest;
        for (const one of given) {
          [sent[sent.length], own] = split ? await split.withFeatures(one, rest, new Processor(local)) : [one, rest];
        }
        const replies = await local.call<Reply[]>("generateBatch", [sent], own);
        return replies.map((reply) => ({ ...reply, ranOn: split ? "split" : "device" }));
      },
      there: (server, rest) => server.batch(given, rest),
    };
    return Promise.all((await this.#run(job, plain)).map((reply) => validated(reply, options.responseFormat)));
  }

  /** A picture of what `prompt` describes, from a model that can draw. It is always drawn on this device. */
  async draw(prompt: string, options: DrawOptions = {}): Promise<Drawing> {
    const signal = AbortSignal.any([this.#disposal.signal, ...(options.signal ? [options.signal] : [])]);
    signal.throwIfAborted();
    const local = await this.#loaded({ ...options, signal });
    const { dims, data: rgb } = await local.call<Tensor<"uint8">>("draw", [prompt], { ...options, signal });
    const [height, width] = dims as [number, number];
    const data = new Uint8ClampedArray(4 * width * height).fill(255);
    for (let pixel = 0; pixel < width * height; pixel++) data.set(rgb.subarray(3 * pixel, 3 * pixel + 3), 4 * pixel);
    return { width, height, data };
  }

  /** Frees its memory, and rejects its pending calls. */
  async dispose(): Promise<void> {
    this.#disposal.abort(new InlaidError("disposed", "this object has been disposed"));
    await (await this.#loading?.catch(() => undefined))?.dispose();
  }

  async #generate<Parsed>(messages: Conversation, options: GenerateOptions<Parsed>, onToken?: OnToken) {
    const [given, plain] = await snapshot(messages, options);
    let begun = false;
    const tell: OnToken | undefined =
      onToken &&
      ((event) => {
        begun = true;
        onToken(event);
      });
    const job: Job<Reply> = {
      route: "chat/completions",
      given,
      async here(local, rest, split) {
        const [sent, own] = split ? await split.withFeatures(given, rest, new Processor(local)) : [given, rest];
        return {
          ...(await local.call<Reply>("generate", [sent], own, tell)),
          ranOn: split ? "split" : "device",
        };
      },
      there: (server, rest) => server.generate(given, rest, tell),
      begun: () => begun,
    };
    return validated(await this.#run(job, plain), options.responseFormat);
  }

  /** Runs a call where it should. */
  async #run<T>(job: Job<T>, { runOn = this.#runOn, ...given }: GenerateOptions): Promise<T> {
    const signal = AbortSignal.any([this.#disposal.signal, ...(given.signal ? [given.signal] : [])]);
    const [options, server] = [{ ...given, signal }, this.#server];
    signal.throwIfAborted();
    if (!["auto", "device", ...(server ? ["server", "split"] : [])].includes(runOn)) {
      throw new InputError("invalid_option", `runOn must be "auto", "device" or, with a fallback, "server" or "split"`);
    }
    const refusal = server && Server.refusal(job.route, job.given, options);
    if (refusal && runOn === "split" && job.route === "features") throw refusal;
    if (server && (runOn === "server" || (runOn === "auto" && this.#failure))) {
      if (refusal) throw refusal;
      return job.there(server, options);
    }
    try {
      return await job.here(await this.#loaded(options), options, runOn === "split" ? server : undefined);
    } catch (error) {
      // A call with the model's own settings or with features can break a sound device, and no server would take it.
      if (!(server && runOn === "auto" && !refusal && !signal.aborted && isDeviceFailure(error))) throw error;
      this.#failure = error;
      if (job.begun?.()) throw error;
      return job.there(server, options);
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

function isDeviceFailure(error: unknown): error is InlaidError {
  return error instanceof InlaidError && !(error instanceof InputError) && DEVICE_FAILURES.includes(error.code);
}

/** A call as plain data, as it is now: the caller may change its own objects while the call waits. */
async function snapshot<T>(given: T, options: GenerateOptions): Promise<[T, GenerateOptions]> {
  const { signal, onProgress, responseFormat, ...rest } = options;
  const [copied, plain] = await portable([given, { ...rest, responseFormat: plainFormat(responseFormat) }] as const);
  return [copied, { ...plain, signal, onProgress }];
}
