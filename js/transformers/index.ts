/** All of transformers.js, with an `AutoProcessor` whose call gives Inlaid's tensors. */

import { type Processor as Stock, AutoProcessor as StockAutoProcessor } from "@huggingface/transformers";
import type { Processor } from "inlaid";
import { exactCall } from "./call";
import { loadBeside, type PretrainedOptions } from "./load";

export * from "@huggingface/transformers";

/** transformers.js's own processor. `inlaid` does its work, and is absent for a model that Inlaid does not know. */
export type ExactProcessor = Stock & { inlaid?: Processor };

export class AutoProcessor extends StockAutoProcessor {
  /** Takes what transformers.js's takes, and finds the model where that does. */
  static override async from_pretrained(name: string, options: PretrainedOptions = {}): Promise<ExactProcessor> {
    const loading = loadBeside(name, options);
    try {
      const [stock, inlaid] = await Promise.all([StockAutoProcessor.from_pretrained(name, options), loading]);
      return inlaid ? Object.assign(stock, { inlaid, _call: exactCall(stock, inlaid) }) : stock;
    } catch (error) {
      loading.then((inlaid) => inlaid?.dispose()).catch(() => {});
      throw error;
    }
  }
}
