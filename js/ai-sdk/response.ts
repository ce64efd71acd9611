/** A reply in the SDK's forms, whole or as a stream. */

import type {
  JSONObject,
  LanguageModelV3CallOptions,
  LanguageModelV3Content,
  LanguageModelV3GenerateResult,
  LanguageModelV3StreamPart,
  LanguageModelV3ToolCall,
  SharedV3Warning,
} from "@ai-sdk/provider";
import type { Reply, ReplyStream, TokenEvent, ToolCall } from "inlaid";

/** A result's `providerMetadata.inlaid`: what a `Reply` has and the SDK has no place for. */
export type InlaidMetadata = Pick<
  Reply,
  "tokenIds" | "logprobs" | "notes" | "encodedTiles" | "dropped" | "timings" | "device" | "ranOn"
>;

type Ending = Pick<LanguageModelV3GenerateResult, "finishReason" | "usage" | "providerMetadata">;
type StreamPart = LanguageModelV3StreamPart;

export function contentOf({ reasoning, text, toolCalls }: Reply): LanguageModelV3Content[] {
  return [
    ...(reasoning ? [{ type: "reasoning" as const, text: reasoning }] : []),
    ...(text ? [{ type: "text" as const, text }] : []),
    ...toolCalls.map(callOf),
  ];
}

export function endingOf(reply: Reply): Ending {
  const { finishReason: raw, promptTokens, cachedTokens, reasoning } = reply;
  const { tokenIds, logprobs, notes, encodedTiles, dropped, timings, device, ranOn } = reply;
  const metadata: InlaidMetadata = { tokenIds, logprobs, notes, encodedTiles, dropped, timings, device, ranOn };
  const total = tokenIds.length;
  return {
    finishReason: { unified: raw === "tool_calls" ? "tool-calls" : raw, raw },
    usage: {
      inputTokens: {
        total: promptTokens,
        noCache: promptTokens - cachedTokens,
        cacheRead: cachedTokens,
        cacheWrite: undefined,
      },
      // A reply does not say at which token its reasoning ended.
      outputTokens: { total, text: reasoning ? undefined : total, reasoning: reasoning ? undefined : 0 },
    },
    providerMetadata: { inlaid: metadata as unknown as JSONObject },
  };
}

/** It waits for the first token, so that a request which is refused rejects, as it does with a provider over HTTP. */
export async function streamOf(
  stream: ReplyStream,
  warnings: SharedV3Warning[],
  { abortSignal, includeRawChunks }: LanguageModelV3CallOptions,
): Promise<ReadableStream<StreamPart>> {
  const events = stream.events()[Symbol.asyncIterator]();
  let next = await events.next();

  async function* parts(): AsyncGenerator<StreamPart, void> {
    const blocks = new Blocks();
    yield { type: "stream-start", warnings };
    try {
      for (; !next.done; next = await events.next()) {
        if (includeRawChunks) yield { type: "raw", rawValue: next.value };
        yield* blocks.add(next.value);
      }
      yield* blocks.finish(await stream.reply);
    } catch (error) {
      abortSignal?.throwIfAborted();
      yield* blocks.close();
      yield { type: "error", error };
    }
  }

  const source = parts();
  return new ReadableStream({
    async pull(controller) {
      const { done, value } = await source.next();
      if (done) controller.close();
      else controller.enqueue(value);
    },
    cancel: async () => void (await events.return?.()),
  });
}

/** The SDK wants each run of reasoning or text, and each call's input, between a start and an end. */
class Blocks {
  readonly #callIds: string[] = [];
  #open: "reasoning" | "text" | undefined;

  *add(event: TokenEvent): Generator<StreamPart> {
    for (const kind of ["reasoning", "text"] as const) {
      if (!event[kind]) continue;
      if (this.#open !== kind) {
        yield* this.close();
        yield { type: `${kind}-start`, id: kind };
        this.#open = kind;
      }
      yield { type: `${kind}-delta`, id: kind, delta: event[kind] };
    }
    for (const { index, id, function: called } of event.toolCalls) {
      if (id) {
        if (this.#open === "reasoning") yield* this.close();
        this.#callIds[index] = id;
        yield { type: "tool-input-start", id, toolName: called.name as string };
      }
      const delta = called.arguments;
      if (delta) yield { type: "tool-input-delta", id: this.#callIds[index] as string, delta };
    }
  }

  *close(): Generator<StreamPart> {
    if (this.#open) yield { type: `${this.#open}-end`, id: this.#open };
    this.#open = undefined;
  }

  *finish(reply: Reply): Generator<StreamPart> {
    yield* this.close();
    for (const call of reply.toolCalls) {
      yield { type: "tool-input-end", id: call.id };
      yield callOf(call);
    }
    yield { type: "finish", ...endingOf(reply) };
  }
}

function callOf({ id, function: called }: ToolCall): LanguageModelV3ToolCall {
  return { type: "tool-call", toolCallId: id, toolName: called.name, input: called.arguments };
}
