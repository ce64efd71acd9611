/** The one worker that all objects share. It starts with the first call, and again after it has died. */

import { platform } from "#platform";
import { InlaidError, InputError } from "./errors";
import type { Outgoing } from "./outgoing";
import type { Call, CallEvent, FromWorker, Thread } from "./protocol";
import { tensorOver } from "./tensor";

interface Pending {
  resolve(value: unknown): void;
  reject(reason: unknown): void;
  media?: Outgoing;
  onEvent?: (event: CallEvent) => void;
}

let shared: Connection | undefined;

export function connect(): Connection {
  shared ??= new Connection();
  return shared;
}

export class Connection {
  readonly #thread: Thread;
  readonly #pending = new Map<number, Pending>();
  readonly #targets = new Set<number>();
  #count = 0;
  #death: InlaidError | undefined;

  constructor() {
    this.#thread = platform.spawn(
      (message) => this.#receive(message),
      (cause) => this.#die(`Inlaid's worker stopped: ${cause}. Load the model again`),
    );
    this.#thread.post({ assets: platform.assets(), base: platform.base() });
  }

  /** A number for a new object in the worker, which keeps the worker alive until `dispose`. */
  reserve(): number {
    this.#targets.add(++this.#count);
    return this.#count;
  }

  async dispose(target: number): Promise<void> {
    if (!this.#targets.has(target)) return;
    // A worker that has died holds nothing.
    await this.call({ method: "dispose", target, arguments: [], options: {} }).catch(() => {});
    this.#targets.delete(target);
    this.#settle();
  }

  call<T>(call: Call, media?: Outgoing, signal?: AbortSignal, onEvent?: (event: CallEvent) => void): Promise<T> {
    const task = ++this.#count;
    const abort = () => this.#abandon(task, signal?.reason);
    return new Promise<T>((resolve, reject) => {
      signal?.throwIfAborted();
      if (this.#death) throw this.#death;
      this.#thread.post({ task, call }, media?.transfer);
      this.#pending.set(task, { resolve: resolve as Pending["resolve"], reject, media, onEvent });
      this.#thread.busy(true);
      signal?.addEventListener("abort", abort);
    }).finally(() => {
      signal?.removeEventListener("abort", abort);
      this.#pending.delete(task);
      this.#settle();
    });
  }

  #abandon(task: number, reason: unknown): void {
    this.#pending.get(task)?.reject(reason);
    this.#pending.delete(task);
    this.#thread.post({ task, abort: true });
  }

  #receive(message: FromWorker): void {
    const pending = this.#pending.get(message.task);
    if ("event" in message) {
      try {
        pending?.onEvent?.(message.event);
      } catch (error) {
        this.#abandon(message.task, error);
      }
    } else if ("read" in message) {
      pending?.media?.read(message.read).then((bytes) => this.#thread.post({ ...message, bytes }, bytes && [bytes]));
    } else if ("value" in message) {
      for (const [parcel, tensors] of message.shipments ?? []) {
        const memory = new Uint8Array(platform.unwrap(parcel));
        for (const [tensor, start] of tensors) tensor.data = tensorOver(tensor.type, tensor.dims, memory, start).data;
      }
      pending?.resolve(message.value);
    } else if (message.error.name === "Fatal") {
      this.#die(message.error.message, message.error.code);
    } else {
      const { name, code, details } = message.error;
      pending?.reject(new (name === "InputError" ? InputError : InlaidError)(code, message.error.message, details));
    }
  }

  #settle(): void {
    if (this.#pending.size > 0 || this.#death) return;
    this.#thread.busy(false);
    if (this.#targets.size === 0 && this.#thread.release()) this.#die("this object has been disposed", "disposed");
  }

  #die(message: string, code = "worker_died"): void {
    this.#death ??= new InlaidError(code, message);
    if (shared === this) shared = undefined;
    for (const { reject } of this.#pending.values()) reject(this.#death);
    this.#thread.busy(false);
    this.#thread.release();
  }
}
