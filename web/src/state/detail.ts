/** The token budget for a picture: which ones the model offers, what each costs, and which is in use. */

import type { ImagePart, InputError, Message, Part } from "inlaid";
import { codeOf } from "../advice";
import { changed } from "./changes";
import type { Device } from "./device";
import type { Picture } from "./picture";
import type { Processors } from "./processors";

/** The default is the most detail that encodes within this. */
const PATIENCE_SECONDS = 4;

/** A stand-in for any picture. A square takes the most tiles. */
export const BLANK: ImagePart = { type: "image", image: blank(1024) };

export class Detail {
  takesVideo = false;
  /** The visitor's choice, as an index into `budgets`. */
  chosen: number | undefined;
  #offered: number[] = [];
  #suggested = 0;
  #finding: Promise<void> | undefined;
  readonly #costs = new WeakMap<Picture, Map<number, number | undefined>>();

  constructor(
    private readonly processors: Processors,
    private readonly device: Device,
    /** The most that a picture can be given where the model runs now. */
    private readonly ceiling: () => number | undefined,
  ) {}

  /** From the coarsest. Empty until the model's settings have loaded. */
  get budgets(): number[] {
    const ceiling = this.ceiling() ?? Infinity;
    return this.#offered.filter((budget, level) => level === 0 || budget <= ceiling);
  }

  get level(): number {
    return Math.max(Math.min(this.chosen ?? this.#suggested, this.budgets.length - 1), 0);
  }

  /** Whether a budget gives every tile that the model would take by default. */
  isFull(budget: number | undefined): boolean {
    return budget === undefined || budget === this.#offered.at(-1);
  }

  get budget(): number | undefined {
    return this.budgets[this.level];
  }

  /** Never rejects: a server can answer without budgets, and loading the model reports the same failure. */
  ready(): Promise<void> {
    this.#finding ??= this.#findBudgets().catch(() => {
      this.#finding = undefined;
    });
    return this.#finding;
  }

  suggest(secondsPerToken: number | undefined): void {
    const affordable = (budget: number) => budget * (secondsPerToken ?? Infinity) <= PATIENCE_SECONDS;
    const level = Math.max(this.budgets.findLastIndex(affordable), 0);
    if (level !== this.#suggested) changed();
    this.#suggested = level;
  }

  /** The tokens that a picture takes within the budget. The first call starts counting, and a change follows. */
  cost(picture: Picture): number | undefined {
    const { budget } = this;
    if (budget === undefined) return undefined;
    const costs = this.#costs.get(picture) ?? new Map<number, number | undefined>();
    if (!costs.has(budget)) {
      this.#costs.set(picture, costs.set(budget, undefined));
      picture.copied
        .then(() => this.#tokens(picture.part, budget))
        .then((tokens) => costs.set(budget, tokens))
        .catch((error) => this.device.blame(picture, error))
        .finally(changed);
    }
    return costs.get(budget);
  }

  /** Steps down from the model's own default until it says that it can go no lower. */
  async #findBudgets(): Promise<void> {
    const found = [await this.#tokens(BLANK)];
    try {
      for (let last = found[0] as number; last > 1; found.unshift(last)) {
        last = await this.#tokens(BLANK, Math.floor(last * 0.75));
      }
    } catch (error) {
      if (codeOf(error) !== "budget_too_small") throw error;
      found.unshift((error as InputError).details.minimum as number);
    }
    const clip: Part = { type: "video", video: [blank(64), blank(64)], times: [0, 1] };
    this.takesVideo = await this.#tokens(clip).then(Boolean, (error) => codeOf(error) !== "invalid_message");
    this.#offered = [...new Set(found)];
    changed();
  }

  async #tokens(part: Part, maxImageTokens?: number): Promise<number> {
    const messages: Message[] = [{ role: "user", content: [part] }];
    const { items } = await this.processors.use(this.device.name, (processor) =>
      processor.inspect(messages, { maxImageTokens, pixels: false, cache: false }),
    );
    return items[0]?.tokens ?? 0;
  }
}

function blank(side: number) {
  return { data: new Uint8Array(side * side), width: side, height: side, channels: 1 as const };
}
