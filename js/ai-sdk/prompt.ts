/**
 * The SDK's prompt as a conversation.
 *
 * A message may be a stranger's, its `providerOptions` included. So a file becomes bytes, base64, or a URL in one of
 * OpenAI's parts, for which the core never opens a local file, and no key of a part is copied unread.
 */

import type {
  LanguageModelV3FilePart,
  LanguageModelV3Message,
  LanguageModelV3Prompt,
  LanguageModelV3ToolResultPart,
} from "@ai-sdk/provider";
import { type Detail, InputError, type Message, type Part } from "inlaid";

/** AI SDK 7 also passes on a file that is plain text, or that another provider keeps. */
type File = Pick<LanguageModelV3FilePart, "mediaType" | "providerOptions"> & {
  data: LanguageModelV3FilePart["data"] | { type: "text"; text: string } | { type: "reference" };
};
type Turn = Exclude<LanguageModelV3Message, { role: "system" }>;
type Warn = (feature: string, details: string) => void;

export function readPrompt(prompt: LanguageModelV3Prompt, unsupported: Warn): Message[] {
  return prompt.flatMap((message) =>
    message.role === "system" ? [{ role: "system", content: message.content }] : readTurn(message, unsupported),
  );
}

/** Each tool result is a message of its own, also one that a provider put in the middle of its reply. */
function readTurn({ role, content: parts }: Turn, unsupported: Warn): Message[] {
  const messages: Message[] = [];
  let open: (Message & { content: Part[] }) | undefined;
  function current() {
    if (!open) {
      open = { role, content: [] };
      messages.push(open);
    }
    return open;
  }

  for (const part of parts) {
    if (part.type === "text") {
      current().content.push(text(part.text));
    } else if (part.type === "file") {
      current().content.push(readFile(part));
    } else if (part.type === "reasoning") {
      current().reasoning_content = (current().reasoning_content ?? "") + part.text;
    } else if (part.type === "tool-call") {
      const called = { name: part.toolName, arguments: JSON.stringify(part.input ?? {}) };
      const earlier = current().tool_calls ?? [];
      current().tool_calls = [...earlier, { id: part.toolCallId, type: "function", function: called }];
    } else if (part.type === "tool-result") {
      messages.push({ role: "tool", tool_call_id: part.toolCallId, name: part.toolName, content: readResult(part) });
      open = undefined;
    } else {
      unsupported(`a part of the type ${part.type}`, "Only the provider that made it can read it, so it was left out.");
    }
  }
  // A reply that was stopped before its first word is still a turn, and some templates need turns to alternate.
  return messages.length > 0 || role === "tool" ? messages : [{ role, content: "" }];
}

function readResult({ output }: LanguageModelV3ToolResultPart): string | Part[] {
  switch (output.type) {
    case "text":
    case "error-text":
      return output.value;
    case "json":
    case "error-json":
      return JSON.stringify(output.value);
    case "execution-denied":
      return output.reason ?? "The call was denied.";
    case "content":
      return output.value.map((part) => {
        if (part.type === "text") return text(part.text);
        if ("data" in part) return readFile(part);
        if ("url" in part) return readFile({ mediaType: "image/*", ...part, data: new URL(part.url) });
        throw refusal(`a tool's result of the type ${part.type}`);
      });
  }
}

function readFile({ data, mediaType, providerOptions }: File): Part {
  const kind = mediaType.toLowerCase().split("/")[0];
  const detail = providerOptions?.inlaid?.detail as Detail | undefined;
  if (typeof data === "string") {
    if (kind === "image") return { type: "image", base64: data, detail };
    if (kind === "video") return { type: "video", base64: data };
    if (kind === "text") return decoded(bytesOf(data));
  } else if (ArrayBuffer.isView(data)) {
    if (kind === "image") return { type: "image", image: data, detail };
    if (kind === "video") return { type: "video", video: data };
    if (kind === "text") return decoded(data);
  } else if ("href" in data) {
    if (kind === "image") return { type: "image_url", image_url: { url: data.href, detail } };
    if (kind === "video") return { type: "video_url", video_url: { url: data.href } };
    throw refusal(`the URL of a file of the type ${mediaType}`);
  } else {
    if (data.type === "text") return text(data.text);
    throw refusal("a file that another provider keeps");
  }
  throw refusal(`a file of the type ${mediaType}`);
}

function text(words: string): Part {
  return { type: "text", text: words };
}

function bytesOf(base64: string): Uint8Array {
  try {
    return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  } catch {
    throw new InputError("invalid_source", "a text file is not valid base64");
  }
}

function decoded(bytes: Uint8Array): Part {
  try {
    return text(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
  } catch {
    throw new InputError("invalid_source", "a text file is not valid UTF-8");
  }
}

function refusal(what: string): InputError {
  return new InputError("invalid_message", `the prompt has ${what}: send the bytes of a picture, a video or a text`);
}
