/** The client for `inlaid serve`. It needs neither the worker nor WebAssembly, since either may be what failed. */

import { platform } from "#platform";
import { readChunks } from "./chunks";
import { InlaidError, InputError } from "./errors";
import type { Processor } from "./processor";
import tables from "./tables.json";
import { type Tensor, tensorOver } from "./tensor";
import type { ChatOptions, Conversation, Fallback, GenerateOptions, Limits, Message, OnToken, Reply } from "./types";
import { asJson, hasFeatures, mapParts, sourceKeys, uploader } from "./uploads";

export type Route = keyof typeof tables.fields;

const KEPT_FEATURES = 32;
/** A browser opens six connections to a host, and a request that waited for one would seem to meet silence. */
const AT_ONCE = 6;
const LONGEST_TIMER = 2 ** 31 - 1;

const milliseconds = (seconds: number) => Math.min(Math.ceil(seconds * 1000), LONGEST_TIMER);
const respell = (name: string) => name.replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);
const has = (names: string, name: string) => names.split(" ").includes(name);

export class Server {
  readonly #url: string;
  readonly #headers: Record<string, string> = { "content-type": "application/json" };
  readonly #silenceSeconds: number;
  readonly #downloadSeconds: number;
  /** A secret that keeps this client's cached pictures and prompts its own. */
  readonly #salt = Array.from(crypto.getRandomValues(new Uint32Array(5)), (part) =>
    part.toString(16).padStart(8, "0"),
  ).join("");
  readonly #features = new Map<string, Tensor<"float32">>();

  constructor({ url, apiKey, silenceSeconds = 120 }: Fallback, limits: Limits = {}) {
    if (!(silenceSeconds > 0)) throw new InputError("invalid_option", "fallback.silenceSeconds must be above 0");
    [this.#silenceSeconds, this.#downloadSeconds] = [silenceSeconds, Number(snake(limits).download_seconds ?? 60)];
    this.#url = String(url).replace(/(\/v1)?\/?$/, "");
    if (apiKey) this.#headers.authorization = `Bearer ${apiKey}`;
  }

  /** Why the server is sure to refuse a call, if it is. Nothing of such a call should leave the device. */
  static refusal(route: Route, given: unknown, options: GenerateOptions): InputError | undefined {
    const unknown = Object.keys(fieldsOf(options)).find((name) => !has(tables.fields[route], name));
    if (unknown) return new InputError("unknown_option", `the server takes no option "${unknown}"`, { param: unknown });
    if (hasFeatures([given, options.images])) return new InputError("invalid_source", "the server takes no features");
  }

  async generate(conversation: Conversation, given: GenerateOptions, onToken?: OnToken): Promise<Reply> {
    const [messages, options] = await this.#uploadable(conversation, given);
    const request = { messages, stream: true, stream_options: { include_usage: true }, return_token_ids: true };
    return this.#post("chat/completions", request, options, (body) => readChunks(body, onToken));
  }

  /** A request for each conversation, which the server batches. The first failure ends them all. */
  async batch(conversations: readonly Conversation[], options: GenerateOptions): Promise<Reply[]> {
    const [failure, waiting, replies] = [new AbortController(), conversations.entries(), [] as Reply[]];
    const signal = AbortSignal.any([failure.signal, ...(options.signal ? [options.signal] : [])]);
    let done = 0;
    const send = async () => {
      for (const [n, conversation] of waiting) {
        replies[n] = await this.generate(conversation, { ...options, signal }).catch((error) => {
          if (!(error instanceof InputError)) throw error;
          throw new InputError(error.code, `conversation ${n}: ${error.message}`, {
            ...error.details,
            conversation: n,
          });
        });
        options.onProgress?.({ stage: "reply", done: ++done, total: conversations.length });
      }
    };
    await Promise.all(Array.from({ length: AT_ONCE }, send)).finally(() => failure.abort());
    return replies;
  }

  async encode(pictures: unknown[], given: ChatOptions): Promise<Tensor<"float32">[]> {
    const [, options] = await this.#uploadable([], { ...given, images: pictures as ChatOptions["images"] });
    return this.#post("features", {}, options, async (body) => {
      // safetensors: the length of a JSON header, the header, and the data.
      const file = await new Response(body).arrayBuffer();
      const start = 8 + new DataView(file).getUint32(0, true);
      const header = JSON.parse(new TextDecoder().decode(new Uint8Array(file, 8, start - 8)));
      return pictures.map((_, index) => {
        const { shape, data_offsets: offsets } = header[index];
        const data = new Uint8Array(file.slice(start + offsets[0], start + offsets[1]));
        return tensorOver("float32", shape, data) as Tensor<"float32">;
      });
    });
  }

  /** The conversation with features from the server in place of its pictures. Its text stays here. */
  withFeatures<Options extends ChatOptions>(conversation: Conversation, options: Options, processor: Processor) {
    const { signal, trusted, allowedHosts, cacheSalt } = options;
    const pick = (wanted: (name: string) => boolean): ChatOptions =>
      Object.fromEntries(Object.entries(options).filter(([name]) => name !== "images" && wanted(respell(name))));
    const own = { ...pick((name) => has(tables.fields.features, name)), signal, trusted, allowedHosts, cacheSalt };
    const others = pick(
      (name) => !has(`${tables.replyOptions} ${tables.fields["chat/completions"]} on_progress`, name),
    );
    const names = Object.keys(fieldsOf(others)).join(", ");
    return mapParts(conversation, options, async (part, syntax) => {
      if (syntax.kind !== "image" || !(part.uuid || sourceKeys(part, syntax)[0]) || hasFeatures(part)) return part;
      const inspect = async (given: ChatOptions) => {
        const message = { role: "user", content: [part] } as unknown as Message;
        const { items } = await processor.inspect([message], { ...given, pixels: false, maxLength: 2 ** 31 });
        return items[0] as (typeof items)[number];
      };
      // A picture's hash covers every option that bears on it, so it tells whether the server would lack one.
      const { hash, width, height } = await inspect(own);
      if (names && (await inspect({ ...own, ...others })).hash !== hash) {
        const message = `with runOn "split" the server makes the features, and it takes none of: ${names}`;
        throw new InputError("unknown_option", message);
      }
      // A uuid is a name that new content may take, so only a digest says that the features are known.
      const features =
        (!part.uuid && this.#features.get(hash)) || ((await this.encode([part], own))[0] as Tensor<"float32">);
      this.#features.delete(hash);
      this.#features.set(hash, features);
      for (const old of [...this.#features.keys()].slice(0, -KEPT_FEATURES)) this.#features.delete(old);
      return { type: "image_embeds", image_embeds: features, width, height };
    });
  }

  async #uploadable(conversation: Conversation, options: GenerateOptions) {
    const allowed = this.#downloadSeconds;
    const late = AbortSignal.timeout(milliseconds(allowed));
    const signal = AbortSignal.any([late, ...(options.signal ? [options.signal] : [])]);
    const read = (url: URL) =>
      platform.read(url, signal).catch((error) => {
        const message = `downloading took more seconds than the limit of ${allowed}; limits.download_seconds sets it`;
        throw late.aborted ? new InputError("limit", message, { limit: "download_seconds", allowed }) : error;
      });
    const uploading = mapParts(conversation, options, uploader(options.trusted !== false, read));
    return uploading.finally(() => options.signal?.throwIfAborted());
  }

  async #post<T>(
    route: Route,
    request: object,
    options: GenerateOptions,
    read: (body: ReadableStream<Uint8Array<ArrayBuffer>>) => Promise<T>,
  ): Promise<T> {
    const body = asJson({ ...fieldsOf(options), ...request, cache_salt: this.#salt + (options.cacheSalt ?? "") });
    const ending = new AbortController();
    const signal = AbortSignal.any([ending.signal, ...(options.signal ? [options.signal] : [])]);
    let timer: ReturnType<typeof setTimeout> | undefined;
    const heard = () => {
      const message = `${this.#url} was silent for ${this.#silenceSeconds} seconds; fallback.silenceSeconds sets that`;
      clearTimeout(timer);
      timer = setTimeout(() => ending.abort(new InlaidError("server", message)), milliseconds(this.#silenceSeconds));
    };
    try {
      heard();
      const response = await fetch(`${this.#url}/v1/${route}`, {
        method: "POST",
        headers: this.#headers,
        body,
        signal,
      });
      if (!(response.ok && response.body)) throw await errorOf(response);
      heard();
      const listener = new TransformStream({
        transform(bytes, next) {
          heard();
          next.enqueue(bytes);
        },
      });
      return await read(response.body.pipeThrough(listener, { signal }));
    } catch (error) {
      signal.throwIfAborted();
      if (error instanceof InlaidError) throw error;
      const advice = "Check that it is running, and that its --allow-origin names this page";
      throw new InlaidError("server", `no answer from ${this.#url} (${(error as Error).message}). ${advice}`);
    } finally {
      clearTimeout(timer);
      ending.abort();
    }
  }
}

/** A call's options as the fields of a request, without those that are for this side alone. */
function fieldsOf(options: GenerateOptions): Record<string, unknown> {
  const { signal, onProgress, runOn, trusted, allowedHosts, cacheSalt, maxNewTokens, ...rest } = options;
  return snake({ ...rest, maxCompletionTokens: maxNewTokens });
}

function snake(fields: object): Record<string, unknown> {
  const given = Object.entries(fields).filter(([, value]) => value != null);
  return Object.fromEntries(given.map(([name, value]) => [respell(name), value]));
}

async function errorOf(response: Response): Promise<InlaidError> {
  const { error } = await response.json().catch(() => ({}));
  const Kind = [400, 413, 422].includes(response.status) ? InputError : InlaidError;
  return new Kind(error?.code ?? "server", error?.message ?? `the server answered ${response.status}`, error?.details);
}
