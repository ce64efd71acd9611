/** The client for `inlaid serve`. It needs neither the worker nor WebAssembly, since either may be what failed. */

import { EventSourceParserStream } from "eventsource-parser/stream";
import { InlaidError, InputError } from "./errors";
import { mapPictures, uploadable } from "./pictures";
import type { Processor } from "./processor";
import { type Tensor, tensorOver } from "./tensor";
import type { ChatOptions, Conversation, Fallback, GenerateOptions, ImagePart, MediaOptions, Reply } from "./types";

const KEPT_FEATURES = 32;

export class Server {
  readonly #url: string;
  readonly #headers: Record<string, string> = { "content-type": "application/json" };
  /** A secret that keeps this client's cached pictures and prompts its own. */
  readonly #salt = Array.from(crypto.getRandomValues(new Uint32Array(5)), (part) =>
    part.toString(16).padStart(8, "0"),
  ).join("");
  readonly #features = new Map<string, Tensor<"float32">>();

  constructor({ url, apiKey }: Fallback) {
    this.#url = String(url).replace(/(\/v1)?\/?$/, "");
    if (apiKey) this.#headers.authorization = `Bearer ${apiKey}`;
  }

  async generate(conversation: Conversation, given: GenerateOptions, onText: (text: string) => void): Promise<Reply> {
    const [messages, { maxNewTokens, ...options }] = await mapPictures(conversation, given, (part) =>
      uploadable(part, given),
    );
    const request = {
      messages,
      max_completion_tokens: maxNewTokens,
      stream: true,
      stream_options: { include_usage: true },
    };
    return this.#post("chat/completions", request, options, async ({ body }) => {
      const reply = { text: "" } as Reply;
      const events = body?.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream()).getReader();
      for (
        let event = await events?.read();
        event?.value && event.value.data !== "[DONE]";
        event = await events?.read()
      ) {
        const { error, choices: [choice] = [], usage, inlaid } = JSON.parse(event.value.data);
        if (error) throw new InlaidError(error.code, error.message, error.details);
        reply.finishReason ??= choice?.finish_reason;
        if (choice?.delta.content) {
          reply.text += choice.delta.content;
          onText(choice.delta.content);
        }
        if (usage) {
          const counts = { promptTokens: usage.prompt_tokens, cachedTokens: usage.prompt_tokens_details.cached_tokens };
          return { ...reply, ...counts, ...camel(inlaid), timings: camel(inlaid.timings), ranOn: "server" } as Reply;
        }
      }
      throw new Error("the reply broke off");
    });
  }

  async encode(pictures: unknown[], options: MediaOptions): Promise<Tensor<"float32">[]> {
    const [, { images }] = await mapPictures([], { images: pictures as ImagePart[] }, (part) =>
      uploadable(part, options),
    );
    return this.#post("features", { images }, options, async (response) => {
      // safetensors: the length of a JSON header, the header, and the data.
      const file = await response.arrayBuffer();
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
  withFeatures(conversation: Conversation, options: ChatOptions, processor: Processor) {
    const { signal, maxImageTokens, do_image_splitting, trusted, allowedHosts, cacheSalt } = options;
    const own = { signal, maxImageTokens, do_image_splitting, trusted, allowedHosts, cacheSalt };
    return mapPictures(conversation, options, async (part) => {
      const message = { role: "user", content: [part] };
      const { items } = await processor.inspect([message], { ...own, pixels: false, maxLength: 2 ** 31 });
      const { hash, width, height } = items[0] as (typeof items)[number];
      // A uuid is a name that new content may take, so only a digest says that the features are known.
      const features =
        (!part.uuid && this.#features.get(hash)) || ((await this.encode([part], own))[0] as Tensor<"float32">);
      this.#features.delete(hash);
      this.#features.set(hash, features);
      for (const old of [...this.#features.keys()].slice(0, -KEPT_FEATURES)) this.#features.delete(old);
      return { type: "image_embeds", image_embeds: features, width, height };
    });
  }

  async #post<T>(
    route: string,
    request: object,
    options: MediaOptions,
    read: (response: Response) => Promise<T>,
  ): Promise<T> {
    const { signal, onProgress, trusted, allowedHosts, cacheSalt = "", ...rest } = options;
    const fields = Object.entries(rest).map(([name, value]) => [
      name.replace(/[A-Z]/g, (c) => `_${c.toLowerCase()}`),
      value,
    ]);
    const body = JSON.stringify({ ...Object.fromEntries(fields), ...request, cache_salt: this.#salt + cacheSalt });
    try {
      const response = await fetch(`${this.#url}/v1/${route}`, {
        method: "POST",
        headers: this.#headers,
        body,
        signal,
      });
      if (response.ok) return await read(response);
      const { error } = await response.json().catch(() => ({}));
      const Kind = [400, 413, 422].includes(response.status) ? InputError : InlaidError;
      throw new Kind(
        error?.code ?? "server",
        error?.message ?? `the server answered ${response.status}`,
        error?.details,
      );
    } catch (error) {
      signal?.throwIfAborted();
      if (error instanceof InlaidError) throw error;
      const advice = "Check that it is running, and that its --allow-origin names this page";
      throw new InlaidError("server", `no answer from ${this.#url} (${(error as Error).message}). ${advice}`);
    }
  }
}

function camel(fields: Record<string, unknown>): Record<string, unknown> {
  const respell = (name: string) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
  return Object.fromEntries(Object.entries(fields).map(([name, value]) => [respell(name), value]));
}
