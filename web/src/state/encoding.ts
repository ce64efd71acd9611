/** Encodes pictures before they are asked about. The model keeps the features, so the question finds them ready. */

import type { ImageSource, Progress } from "inlaid";
import { explainPicture, isRefusal } from "../advice";
import { changed } from "./changes";
import type { Picture } from "./picture";
import type { Runner } from "./runner";

export interface Job {
  state: "waiting" | "encoding" | "ready" | "failed";
  progress?: Progress;
  readonly runner: Runner;
  readonly budget: number;
  readonly controller: AbortController;
  /** Never rejects. */
  settled?: Promise<void>;
}

export class Encoding {
  readonly jobs = new Map<Picture, Job>();

  /** @param turn Resolves when more urgent work is out of the way. */
  constructor(private readonly turn: () => Promise<unknown>) {}

  /** Starts on the pictures that are new, and cancels those that have gone or whose settings have changed. */
  follow(pictures: Picture[], runner: Runner, budget: number | undefined): void {
    for (const [picture, job] of this.jobs) {
      if (pictures.includes(picture) && job.runner === runner && job.budget === budget) continue;
      job.controller.abort();
      this.jobs.delete(picture);
    }
    for (const picture of pictures) {
      if (this.jobs.has(picture) || budget === undefined) continue;
      const job: Job = { state: "waiting", runner, budget, controller: new AbortController() };
      this.jobs.set(picture, job);
      job.settled = this.#run(picture, job).finally(changed);
    }
  }

  async #run(picture: Picture, job: Job): Promise<void> {
    try {
      await this.turn();
      job.state = "encoding";
      changed();
      await timedEncode(job.runner, picture.file, job.budget, job.controller.signal, (progress) => {
        job.progress = progress;
        changed();
      });
      job.state = "ready";
    } catch (error) {
      // Any other failure comes again with the question, and is shown there.
      if (isRefusal(error)) picture.problem = explainPicture(error);
      job.state = "failed";
    }
  }
}

/** Encodes a picture, and notes the runner's pace unless the features may have come from a cache. */
export async function timedEncode(
  runner: Runner,
  image: ImageSource,
  maxImageTokens: number,
  signal?: AbortSignal,
  onTile?: (progress: Progress) => void,
): Promise<void> {
  signal?.throwIfAborted();
  const model = await runner.load();
  // A server reports no tiles. Only its first picture is certain to be new to it.
  let began = runner.server && runner.pace === undefined ? performance.now() : undefined;
  const onProgress = (progress: Progress) => {
    if (progress.stage !== "encode") return;
    began ??= performance.now();
    onTile?.(progress);
  };
  const [features] = await model.encode([image], { maxImageTokens, signal, onProgress });
  if (began !== undefined) runner.pace = (performance.now() - began) / 1000 / (features?.dims[0] ?? 1);
}
