/** Runs tasks with the same key one after another. */
export class Queues<Key> {
  readonly #last = new Map<Key, Promise<unknown>>();

  run<T>(key: Key, task: () => Promise<T>): Promise<T> {
    const result = (this.#last.get(key) ?? Promise.resolve()).then(task);
    const forget = () => this.#last.get(key) === settled && this.#last.delete(key);
    const settled: Promise<unknown> = result.then(forget, forget);
    this.#last.set(key, settled);
    return result;
  }
}
