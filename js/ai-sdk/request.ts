/** A call of the SDK as the arguments of `generate`. */

import type { LanguageModelV3CallOptions, SharedV3Warning } from "@ai-sdk/provider";
import { type GenerateOptions, InputError, type Message, type ResponseFormat, type Tool } from "inlaid";
import { readPrompt } from "./prompt";

/** AI SDK 7 adds `reasoning`. */
export type Call = LanguageModelV3CallOptions & { reasoning?: string };

/** The options of `generate`, less those that only the SDK's call can give. */
export interface InlaidSettings
  extends Omit<GenerateOptions, "signal" | "images" | "responseFormat" | "tools" | "toolChoice"> {
  /** The model's name in the SDK's results and telemetry. The default is `"local"`. */
  modelId?: string;
}

/** What a call's `providerOptions.inlaid` may hold. */
export type InlaidCallOptions = Omit<InlaidSettings, "modelId" | "allowedHosts" | "onProgress">;

export interface Request {
  messages: Message[];
  options: GenerateOptions;
  warnings: SharedV3Warning[];
}

export function readCall(call: Call, defaults: GenerateOptions): Request {
  const warnings: SharedV3Warning[] = [];
  const unsupported = (feature: string, details: string) => warnings.push({ type: "unsupported", feature, details });
  const { responseFormat: format, toolChoice: choice, providerOptions } = call;
  if (providerOptions?.inlaid?.allowedHosts) {
    throw new InputError("invalid_option", "give allowedHosts to inlaid(): the SDK downloads before a call is read");
  }

  const tools = call.tools?.flatMap((tool): Tool[] => {
    if (tool.type !== "function") {
      unsupported(`the tool ${tool.id}`, "Only its own provider can run it.");
      return [];
    }
    const { name, description, inputSchema: parameters, inputExamples, strict } = tool;
    if (inputExamples?.length) unsupported("inputExamples", `Put them in the description of ${name}.`);
    return [{ type: "function", function: defined({ name, description, parameters, strict }) }];
  });
  if (format?.type === "json" && format.description) {
    unsupported("responseFormat.description", "The model does not see the schema. Say in the prompt what you want.");
  }
  if (format?.type === "json" && call.stopSequences?.length) {
    unsupported("stopSequences", "They do not apply within JSON.");
  }

  const standard: GenerateOptions = {
    maxNewTokens: call.maxOutputTokens,
    temperature: call.temperature,
    topP: call.topP,
    topK: call.topK,
    presencePenalty: call.presencePenalty,
    frequencyPenalty: call.frequencyPenalty,
    stop: call.stopSequences,
    seed: call.seed,
    responseFormat: format?.type === "json" ? jsonFormat(format.schema) : undefined,
    tools,
    toolChoice: choice?.type === "tool" ? { type: "function", function: { name: choice.toolName } } : choice?.type,
    signal: call.abortSignal,
  };
  const options = { ...defaults, ...defined(standard), ...defined(providerOptions?.inlaid ?? {}) };
  return { messages: readPrompt(call.prompt, unsupported), options, warnings };
}

function jsonFormat(schema?: object): ResponseFormat {
  return schema ? { type: "json_schema", json_schema: { schema } } : { type: "json_object" };
}

/** The SDK lists every setting, and one that was not given must not hide a default. */
function defined<T extends object>(fields: T): T {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as T;
}
