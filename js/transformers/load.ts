/** Finds a model where transformers.js would. */

import { type AutoProcessor, env } from "@huggingface/transformers";
import { InlaidError, type LoadOptions, Processor } from "inlaid";

/** transformers.js's options, and under `inlaid` those of Inlaid's own `Processor`. */
export type PretrainedOptions = Parameters<typeof AutoProcessor.from_pretrained>[1] & { inlaid?: LoadOptions };

type Place = [name: string, options: LoadOptions];

const NOT_FOR_INLAID = ["unknown_model", "unsupported_setting"];
const HUB = "https://huggingface.co";
const ID = /^(\w[\w.-]*\/)?\w[\w.-]*$/;

/** Inlaid's processor for the model, or nothing if its family or one of its settings is unknown to Inlaid. */
export async function loadBeside(name: string, options: PretrainedOptions): Promise<Processor | undefined> {
  let failure: unknown;
  for (const [place, own] of places(name, options)) {
    try {
      return await Processor.fromPretrained(place, { ...own, ...options.inlaid });
    } catch (error) {
      if (!(error instanceof InlaidError)) throw error;
      if (NOT_FOR_INLAID.includes(error.code)) return undefined;
      if (!["model_not_found", "model_file_missing", "model_file_html"].includes(error.code)) throw error;
      failure = error;
    }
  }
  throw failure;
}

function* places(name: string, { revision = "main", local_files_only }: PretrainedOptions): Generator<Place> {
  // Two plain words with a slash between them would be taken for a hub id.
  const folder = (path: string): Place => [path.replace(/\/*$/, "/"), {}];
  if (!ID.test(name)) return yield folder(name);
  if (env.allowLocalModels) yield folder(`${env.localModelPath.replace(/\/$/, "")}/${name}`);
  const path = env.remotePathTemplate
    .replaceAll("{model}", name)
    .replaceAll("{revision}", encodeURIComponent(revision));
  const url = `${env.remoteHost.replace(/\/$/, "")}/${path.replace(/^\//, "")}`;
  // Only an id brings the user's token along, which transformers.js sends to no other host either.
  const isHub = name.includes("/") && url.startsWith(`${HUB}/${name}/resolve/`);
  const offline = local_files_only || !env.allowRemoteModels;
  yield [isHub ? name : url, { endpoint: HUB, revision, offline }];
}
