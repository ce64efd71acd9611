/** One instruction, answered again and again. A frame is taken only when the model is free, so none is ever queued. */

import type { Message } from "inlaid";
import { explain } from "../advice";
import type { Backend } from "./backend";
import { changed } from "./changes";

const LONGEST_ANSWER = 40;
/** The rate is that of this many of the latest answers. */
const TIMED_ANSWERS = 8;

export class Live {
  instruction = "What do you see? Answer in one short sentence.";
  text = "";
  answers = 0;
  failure: string | undefined;
  #running: AbortController | undefined;
  #seconds: number[] = [];

  /** @param nextFrame Gives the first frame that the camera shows after the call. */
  constructor(private readonly nextFrame: () => Promise<Blob>) {}

  get running(): boolean {
    return this.#running !== undefined;
  }

  get secondsPerAnswer(): number | undefined {
    return this.#seconds.reduce((sum, seconds) => sum + seconds, 0) / this.#seconds.length || undefined;
  }

  async start(backend: Backend): Promise<void> {
    this.stop();
    this.#running = new AbortController();
    const { signal } = this.#running;
    try {
      await backend.prepare();
      while (!signal.aborted) await this.#answerOnce(backend, signal);
    } catch (error) {
      if (signal.aborted) return;
      console.warn(error);
      this.stop();
      this.failure = explain(error);
    }
  }

  stop(): void {
    this.#running?.abort();
    [this.#running, this.failure, this.#seconds] = [undefined, undefined, []];
    changed();
  }

  async #answerOnce({ runner, detail }: Backend, signal: AbortSignal): Promise<void> {
    const began = performance.now();
    const image = await this.nextFrame();
    const messages: Message[] = [{ role: "user", content: [{ type: "image", image }, this.instruction] }];
    const options = { maxImageTokens: detail.budgets[0], maxNewTokens: LONGEST_ANSWER, signal };
    this.text = (await runner.glance(messages, options)).text.trim();
    this.answers++;
    this.#seconds = [...this.#seconds, (performance.now() - began) / 1000].slice(-TIMED_ANSWERS);
    changed();
  }
}
