import { Remote } from "./remote";
import type { Tensor } from "./tensor";
import type {
  ApplyOptions,
  ChatOptions,
  Conversation,
  DummyOptions,
  Inputs,
  Inspection,
  LoadOptions,
  MediaOptions,
  ProcessOptions,
} from "./types";

/** Text or ids. A list of them is a batch, and `null` stands for just the items' tags. */
export type RawPrompt = string | number[] | BigInt64Array | (string | number[])[] | null;

/** Text, or lists of equal length such as `bboxes` and `labels`. */
export type Parsed = string | Record<string, string[] | number[][] | number[][][]>;

/** Turns conversations into a model's input tensors. Calls may overlap. */
export class Processor {
  readonly #remote: Remote;
  readonly #lent: boolean;

  /** @internal */
  constructor(remote: Remote, lent = true) {
    [this.#remote, this.#lent] = [remote, lent];
  }

  /**
   * Loads a model's settings and tokenizer, and none of its weights.
   * @param name A hub id such as `"owner/model"`, a folder's URL, or in Node its path. In a page, start a relative URL
   * with `./` or `/`.
   */
  static async fromPretrained(name: string | URL, options: LoadOptions = {}): Promise<Processor> {
    return new Processor(await Remote.load("Processor", name, options), false);
  }

  /** The tensors for one conversation, with the generation prompt added. */
  process(messages: Conversation, options?: ProcessOptions): Promise<Inputs> {
    return this.#inputs("process", [messages], options);
  }

  /** The tensors for several conversations, padded. */
  batch(conversations: readonly Conversation[], options?: ProcessOptions): Promise<Inputs<number[]>> {
    return this.#inputs("batch", [conversations], options);
  }

  /** The prompt's length in tokens. No pixel is decoded. */
  count(messages: Conversation, options?: ChatOptions): Promise<number> {
    return this.#remote.call("count", [messages], options);
  }

  /** The tensors for a raw prompt, which is trusted, and its items by modality. */
  apply(prompt: RawPrompt, items: Record<string, unknown> = {}, options?: ApplyOptions): Promise<Inputs> {
    return this.#inputs("apply", [prompt, items], options);
  }

  /** The tensors for the largest request with this many items of each modality. */
  dummyInputs(counts: Record<string, number> = { image: 1 }, options?: DummyOptions): Promise<Inputs> {
    return this.#inputs("dummyInputs", [counts], options);
  }

  /** What the model sees: tiles, resized pixels, tokens, timings and cache hits. */
  inspect(messages: Conversation, options?: ChatOptions): Promise<Inspection> {
    return this.#remote.call("inspect", [messages], options);
  }

  decode(ids: number[] | BigInt64Array, options: { skipSpecialTokens?: boolean } = {}): Promise<string> {
    return this.#remote.call("decode", [ids], options as MediaOptions);
  }

  /** A reply to a task as boxes, polygons and labels, in the pixels of a picture of this width and height. */
  parse(text: string, options: { task: string; size?: readonly [number, number] }): Promise<Record<string, Parsed>> {
    return this.#remote.call("parse", [text], options as MediaOptions);
  }

  /** The bytes that the cache of pixels, features and tokens holds now. */
  cacheSize(): Promise<number> {
    return this.#remote.call("cacheSize", []);
  }

  /** For finding leaks: the size of Python's heap, and how many tensors, files and graphs the shared worker holds. */
  memory(): Promise<{ pythonHeap: number; held: number }> {
    return this.#remote.call("memory", []);
  }

  /** Frees its memory, and rejects its pending calls. A model's or an encoder's processor goes only with its owner. */
  async dispose(): Promise<void> {
    if (!this.#lent) await this.#remote.dispose();
  }

  async #inputs<T>(method: string, given: unknown[], options?: MediaOptions): Promise<Inputs<T>> {
    const inputs = await this.#remote.call<Inputs<T>>(method, given, options);
    const merge = (embeddings: Tensor, features: Tensor[], modality = "image") => {
      const { tensors, placeholders, rows } = inputs;
      const places = [tensors.input_ids?.dims, placeholders[modality] ?? [], rows[modality] ?? []];
      return this.#remote.call<Tensor>("merge", [...places, embeddings, features]);
    };
    // Not enumerable, so that the result can be posted or cloned as plain data.
    return Object.defineProperty(inputs, "merge", { value: merge });
  }
}
