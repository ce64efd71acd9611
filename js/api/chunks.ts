/** Reads the server's stream of `chat.completion.chunk` events back into the token events and the reply behind it. */

import { EventSourceParserStream } from "eventsource-parser/stream";
import { InlaidError } from "./errors";
import type { Logprob, OnToken, Reply, TokenEvent, ToolCall } from "./types";

type WireLogprob = Omit<Logprob, "top"> & { top_logprobs?: WireLogprob[] };

export async function readChunks(body: ReadableStream<BufferSource>, onToken?: OnToken): Promise<Reply> {
  const chunks = body.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream()).getReader();
  const events: TokenEvent[] = [];
  let finishReason: Reply["finishReason"] | undefined;
  for (;;) {
    const { value } = await chunks.read();
    if (!value || value.data === "[DONE]") throw new Error("the reply broke off");
    const { error, choices: [choice] = [], usage, inlaid } = JSON.parse(value.data);
    if (error) throw new InlaidError(error.code, error.message, error.details);
    finishReason ??= choice?.finish_reason;
    if (choice?.token_ids) {
      const { content: text = "", reasoning_content: reasoning = "", tool_calls: toolCalls = [] } = choice.delta;
      const logprob = choice.logprobs && fromWire(choice.logprobs.content[0]);
      const event = { id: choice.token_ids[0], text, reasoning, toolCalls, logprob };
      events.push(event);
      onToken?.(structuredClone(event));
    }
    if (usage) {
      const counts = { promptTokens: usage.prompt_tokens, cachedTokens: usage.prompt_tokens_details.cached_tokens };
      const rest = { ...camel(inlaid), timings: camel(inlaid.timings) };
      return { ...joined(events), finishReason, ...counts, ...rest, ranOn: "server" } as Reply;
    }
  }
}

function joined(events: TokenEvent[]): Partial<Reply> {
  const toolCalls: ToolCall[] = [];
  for (const { index, ...piece } of events.flatMap((event) => event.toolCalls)) {
    const call = toolCalls[index];
    if (call) call.function.arguments += piece.function.arguments;
    else toolCalls[index] = piece as ToolCall;
  }
  return {
    text: events.map((event) => event.text).join(""),
    reasoning: events.map((event) => event.reasoning).join("") || null,
    toolCalls,
    logprobs: events[0]?.logprob ? events.map((event) => event.logprob as Logprob) : null,
  };
}

function fromWire({ top_logprobs: top = [], ...own }: WireLogprob): Logprob {
  return { ...own, top: top.map(fromWire) };
}

function camel(fields: Record<string, unknown>): Record<string, unknown> {
  const respell = (name: string) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
  return Object.fromEntries(Object.entries(fields).map(([name, value]) => [respell(name), value]));
}
