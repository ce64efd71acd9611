/** A `Model` as a language model of the Vercel AI SDK. */

import type { LanguageModelV3 } from "@ai-sdk/provider";
import type { InlaidError, Model } from "inlaid";
import { type Call, type InlaidSettings, type Request, readCall } from "./request";
import { contentOf, endingOf, streamOf } from "./response";

export type { InlaidCallOptions, InlaidSettings } from "./request";
export type { InlaidMetadata } from "./response";

/**
 * It follows version 3 of the SDK's specification, which AI SDK 6 and 7 both take.
 * A model that is still loading may be given as its promise. `settings` are the defaults of every call.
 */
export function inlaid(model: Model | PromiseLike<Model>, settings: InlaidSettings = {}): LanguageModelV3 {
  const { modelId = "local", ...defaults } = settings;
  const loading = Promise.resolve(model);
  loading.catch(() => {}); // each call reports it

  async function send<T>(call: Call, run: (model: Model, request: Request) => Promise<T>): Promise<T> {
    const loaded = await unlessAborted(loading, call.abortSignal);
    const request = readCall(call, defaults);
    const { reasoning = "provider-default" } = call;
    if (reasoning === "provider-default" || call.providerOptions?.inlaid?.reasoningEffort) return run(loaded, request);
    try {
      return await run(loaded, { ...request, options: { ...request.options, reasoningEffort: reasoning } });
    } catch (error) {
      const { code, message } = error as InlaidError;
      if (code !== "invalid_option") throw error;
      // A model that cannot reason refuses before any work. If another option was at fault, it is refused again.
      request.warnings.push({ type: "unsupported", feature: "reasoning", details: message });
      return run(loaded, request);
    }
  }

  return {
    specificationVersion: "v3",
    provider: "inlaid",
    modelId,
    // The SDK downloads what is not claimed here, from any public host.
    supportedUrls: defaults.allowedHosts ? { "*/*": [/^/] } : {},

    doGenerate: (call) =>
      send(call, async (loaded, { messages, options, warnings }) => {
        const reply = await loaded.generate(messages, options);
        const notes = reply.notes.map((message) => ({ type: "other" as const, message }));
        return { content: contentOf(reply), ...endingOf(reply), warnings: [...warnings, ...notes] };
      }),

    doStream: (call) =>
      send(call, async (loaded, { messages, options, warnings }) => ({
        stream: await streamOf(loaded.stream(messages, options), warnings, call),
      })),
  };
}

function unlessAborted<T>(promise: Promise<T>, signal?: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => reject(signal?.reason);
    signal?.addEventListener("abort", abort);
    promise.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
  });
}
