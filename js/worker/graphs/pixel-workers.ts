/**
 * Pixel jobs run in more copies of this worker, each with one thread. A band of rows on each core is nearly twice as
 * fast as ONNX Runtime's own threads, which pass every strip between the cores, and it needs no shared memory.
 *
 * A caller's large tensors are made there too. Taking on some tens of megabytes sets off a full garbage collection.
 * That is cheap in a pixel worker's small heap, but beside Pyodide it takes about as long as resizing a picture.
 */

import type { Assets, Parcel } from "../../api/protocol";
import { bytesOf, type DataType, type Tensor } from "../../api/tensor";
import { type Part, view } from "../bridge/wire";
import { type Bytes, HostFailure } from "../host";
import type { System } from "../system";
import type { FromPixelWorker, Order, PixelGraph, Place } from "./orders";
import { discard } from "./pool";

/** It has no worker yet, or has lost it, while `ask` is missing. */
interface Slot {
  ask?: (order: Order, transfer: ArrayBuffer[]) => Promise<FromPixelWorker>;
}

/** A tensor for the caller, whose memory is in a pixel worker. */
export class Output {
  taken = false;

  constructor(
    readonly type: DataType,
    readonly dims: number[],
    readonly number: number,
    /** Resolves once the memory is there. */
    readonly home: Promise<Slot>,
  ) {}
}

export type Job = [
  source: Part,
  graph: PixelGraph,
  feeds: Record<string, Tensor>,
  target: [tensor: Tensor | Output, start: number, dims: number[]],
];

export class PixelWorkers {
  readonly #idle: Slot[];
  readonly #waiting: { only?: Slot; resolve(slot: Slot): void }[] = [];
  #outputs = 0;
  #making: Promise<unknown> = Promise.resolve();
  #hurry: (() => void)[] = [];

  constructor(
    private readonly system: System,
    private readonly assets: Assets,
  ) {
    this.#idle = Array.from({ length: system.pixelWorkers }, () => ({}));
  }

  /** Starts every pixel worker ahead of the first picture, which will report any failure. */
  warm(): void {
    for (const slot of this.#idle.filter(({ ask }) => !ask)) this.#send({ warm: true }, [], slot).catch(() => {});
  }

  /** Starts on a tensor of zeros, with runs of `ones`. Until there are jobs, it leaves the other cores to decoders. */
  output(type: DataType, dims: number[], ones: [number, number][]): Output {
    const number = ++this.#outputs;
    const turn = Promise.race([this.#making, new Promise<void>((resolve) => this.#hurry.push(resolve))]);
    const home = turn.then(async () => (await this.#send({ make: number, type, dims, ones })).slot);
    this.#making = home.catch(() => {}); // whoever uses it gets the failure
    return new Output(type, dims, number, home);
  }

  async take(output: Output): Promise<Parcel> {
    output.taken = true;
    return (await this.#send({ take: output.number }, [], await output.home)).parcel as Parcel;
  }

  drop({ taken, home, number }: Output): void {
    if (!taken) home.then((slot) => this.#send({ drop: number }, [], slot)).catch(() => {});
  }

  /** Waits for every job that has begun, even if one fails: it would write into memory that is about to be reused. */
  async compute(jobs: Job[]): Promise<void> {
    for (const resolve of this.#hurry.splice(0)) resolve();
    const carry = async () => {
      for (let job = jobs.shift(); job; job = jobs.shift()) await this.#run(job);
    };
    // One more than there are workers, so that the next band has been copied by the time that a worker is free.
    const results = await Promise.allSettled(Array.from({ length: this.system.pixelWorkers + 1 }, carry));
    for (const result of results) if (result.status === "rejected") throw result.reason;
  }

  async #run([source, graph, given, [target, start, dims]]: Job): Promise<void> {
    const band = view(source);
    const data = new Uint8Array(band.data as Bytes);
    const feeds = { ...given, lines: { ...band, data } as Tensor };
    const into: Place | undefined = target instanceof Output ? [target.number, start] : undefined;
    const { made } = await this.#send({ run: { graph, feeds, into } }, [data.buffer]);
    if (!made) return; // the output is in the pixel worker that ran it
    if (target instanceof Output) {
      await this.#send({ write: made, into: [target.number, start] }, [made.buffer], await target.home);
    } else {
      bytesOf(view([target, start, dims]).data).set(made);
      discard([made.buffer]);
    }
  }

  /** Gives an order to the first worker that is free, or `only` to one. Those that only it can do come first. */
  async #send(order: Order, transfer: ArrayBuffer[] = [], only?: Slot): Promise<FromPixelWorker & { slot: Slot }> {
    const slot =
      remove(this.#idle, (idle) => idle === (only ?? idle)) ??
      (await new Promise<Slot>((resolve) => this.#waiting.push({ only, resolve })));
    try {
      slot.ask ??= await this.#start(() => Object.assign(slot, { ask: undefined }));
      return { ...(await slot.ask(order, transfer)), slot };
    } finally {
      const next = remove(this.#waiting, ({ only }) => only === slot) ?? remove(this.#waiting, ({ only }) => !only);
      if (next) next.resolve(slot);
      else this.#idle.push(slot);
    }
  }

  async #start(onLoss: () => void): Promise<Required<Slot>["ask"]> {
    let binary = await this.system.pixelWorkerBinary?.(this.assets);
    let current:
      | { order: Order; resolve(answer: FromPixelWorker): void; reject(failure: HostFailure): void }
      | undefined;
    const fail = (failure: HostFailure, lost: boolean) => {
      if (lost) {
        worker.stop();
        onLoss();
      }
      current?.reject(failure);
    };
    const worker = this.system.spawnPixelWorker(
      (answer) => {
        if (!answer.failure) return current?.resolve(answer);
        // WebAssembly may not be sound after a failure. Any other must not cost overlapping calls their outputs.
        fail(new HostFailure(...answer.failure), !!current && ("run" in current.order || "warm" in current.order));
      },
      (cause) => fail(new HostFailure("runtime", `a pixel worker stopped: ${cause}`), true),
    );
    return (order, transfer) =>
      new Promise((resolve, reject) => {
        current = { order, resolve, reject };
        worker.post({ order, assets: this.assets, binary }, transfer);
        binary = undefined; // it keeps that
      });
  }
}

function remove<T>(list: T[], fits: (member: T) => boolean): T | undefined {
  const at = list.findIndex(fits);
  return at < 0 ? undefined : list.splice(at, 1)[0];
}
