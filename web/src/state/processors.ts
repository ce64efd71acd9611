/** Processors need no weights, so they are there long before the model is. */

import { Processor } from "inlaid";
import { codeOf } from "../advice";
import type { Device } from "./device";

const CACHE_BYTES = 64 << 20;

export class Processors {
  readonly #loaded = new Map<string, Promise<Processor>>();
  readonly #disposal = new AbortController();

  constructor(private readonly device: Device) {}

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

  dispose(): void {
    this.#disposal.abort();
    for (const name of this.#loaded.keys()) this.#unload(name);
  }

  #unload(name: string): void {
    const loading = this.#loaded.get(name);
    this.#loaded.delete(name);
    loading?.then((processor) => processor.dispose()).catch(() => {});
  }

  #load(name: string): Promise<Processor> {
    const known = this.#loaded.get(name);
    if (known) return known;
    for (const other of this.#loaded.keys()) {
      if (other !== this.device.name && name !== this.device.name) this.#unload(other);
    }
    const [{ endpoint }, { signal }] = [this.device, this.#disposal];
    const loading = Processor.fromPretrained(name, { cacheBytes: CACHE_BYTES, endpoint, signal });
    this.#loaded.set(name, loading);
    loading.catch(() => this.#loaded.get(name) === loading && this.#loaded.delete(name));
    return loading;
  }
}
