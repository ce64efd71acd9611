/** Encodes pictures before they are asked about, one at a time. */

import type { Progress } from "inlaid";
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
  #last = Promise.resolve();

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
      job.settled = this.#last = this.#last.then(() => this.#run(picture, job)).finally(changed);
    }
  }

  async #run(picture: Picture, job: Job): Promise<void> {
    const { signal } = job.controller;
    const onProgress = (progress: Progress) => {
      job.progress = progress;
      changed();
    };
    try {
      await this.turn();
      signal.throwIfAborted();
      job.state = "encoding";
      changed();
      await job.runner.encode(picture, { maxImageTokens: job.budget, signal, onProgress });
      job.state = "ready";
    } catch {
      // The runner keeps a refusal. Any other failure comes again with the question, and is shown then.
      job.state = "failed";
    }
  }
}
