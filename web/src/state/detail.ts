/** The token budget for a picture: which ones the model offers, what each costs, and which is in use. */

import type { ImageSource, InputError, Message } from "inlaid";
import { codeOf, explainPicture, isRefusal } from "../advice";
import { changed } from "./changes";
import type { Picture } from "./picture";
import type { Processors } from "./processors";

/** The default is the most detail that encodes within this. */
const PATIENCE_SECONDS = 4;

/** A stand-in for any picture. A square takes the most tiles. */
export const BLANK: ImageSource = { data: new Uint8Array(1024 * 1024), width: 1024, height: 1024, channels: 1 };

export class Detail {
  /** From the coarsest. Empty until the model's settings have loaded. */
  budgets: number[] = [];
  /** The visitor's choice, as an index into `budgets`. */
  chosen: number | undefined;
  #suggested = 0;
  #finding: Promise<void> | undefined;
  readonly #costs = new WeakMap<Picture, Map<number, number | undefined>>();

  constructor(
    private readonly processors: Processors,
    private readonly model: string,
  ) {}

  get level(): number {
    return this.chosen ?? this.#suggested;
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
      this.#tokens(picture.file, budget)
        .then((tokens) => costs.set(budget, tokens))
        .catch((error) => {
          if (isRefusal(error)) picture.problem = explainPicture(error);
        })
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
    this.budgets = [...new Set(found)];
    changed();
  }

  async #tokens(image: ImageSource, maxImageTokens?: number): Promise<number> {
    const messages: Message[] = [{ role: "user", content: [{ type: "image", image }] }];
    const { items } = await this.processors.use(this.model, (processor) =>
      processor.inspect(messages, { maxImageTokens, pixels: false, cache: false }),
    );
    return items[0]?.tokens ?? 0;
  }
}
