/** Processors need no weights, so they are there long before the model is. */

import { Processor } from "inlaid";
import { codeOf } from "../advice";
import type { Runner } from "./runner";

const CACHE_BYTES = 64 << 20;

export class Processors {
  readonly #loaded = new Map<string, Promise<Processor>>();

  constructor(private readonly device: Runner) {}

  /** Runs `work` on a model's processor. For the chat's model that is the model's own, once it has loaded. */
  async use<T>(name: string, work: (processor: Processor) => Promise<T>): Promise<T> {
    const own = name === this.device.name ? this.device.model?.processor : undefined;
    try {
      return await work(own ?? (await this.#load(name)));
    } catch (error) {
      if (codeOf(error) === "worker_died") this.#loaded.clear();
      throw error;
    }
  }

  #load(name: string): Promise<Processor> {
    const known = this.#loaded.get(name);
    if (known) return known;
    for (const [other, processor] of this.#loaded) {
      if (other === this.device.name || name === this.device.name) continue;
      this.#loaded.delete(other);
      processor.then((loaded) => loaded.dispose()).catch(() => {});
    }
    const loading = Processor.fromPretrained(name, { cacheBytes: CACHE_BYTES });
    this.#loaded.set(name, loading);
    loading.catch(() => this.#loaded.get(name) === loading && this.#loaded.delete(name));
    return loading;
  }
}
