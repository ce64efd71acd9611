/**
 * Pixel jobs run in more copies of this worker, each with one thread. A band of rows on each core is nearly twice as
 * fast as ONNX Runtime's own threads, which pass every strip between the cores, and it needs no shared memory.
 */

import type { Assets } from "../api/protocol";
import { bytesOf, type Tensor } from "../api/tensor";
import { HostFailure } from "./host";
import { discard } from "./pool";
import { createSession, forRuntime, inTurn, type Session } from "./sessions";
import type { System } from "./system";
import { keepBinary } from "./wasm";
import { type Part, view } from "./wire";

/** A pixel graph, which each lane loads when it first needs it. */
export interface PixelGraph {
  key: string;
  model: Uint8Array;
}

export type Job = [source: Part, graph: PixelGraph, feeds: Record<string, Tensor>, target: Part];

export interface ToLane {
  lane: { assets: Assets; binary?: Blob; graph?: PixelGraph; feeds?: Record<string, Tensor> };
}

export type FromLane = { out?: ArrayBufferView; failure?: [kind: string, detail: string] };

export interface Lane {
  post(message: ToLane, transfer: ArrayBuffer[]): void;
  stop(): void;
}

type Ask = (request: Omit<ToLane["lane"], "assets">, transfer: ArrayBuffer[]) => Promise<FromLane>;

export class Lanes {
  /** A slot with nothing in it has no worker yet, or has lost it. */
  readonly #idle: { ask?: Ask }[];
  readonly #waiting: ((slot: { ask?: Ask }) => void)[] = [];

  constructor(
    private readonly system: System,
    private readonly assets: Assets,
  ) {
    this.#idle = Array.from({ length: system.lanes }, () => ({}));
  }

  /** Starts every lane ahead of the first picture, which will report any failure. */
  warm(): void {
    for (const _ of [...this.#idle]) this.#withLane((ask) => ask({}, [])).catch(() => {});
  }

  /** Waits for every job that has begun, even if one fails: it would write into memory that is about to be reused. */
  async compute(jobs: Job[]): Promise<void> {
    const carry = async () => {
      for (let job = jobs.shift(); job; job = jobs.shift()) await this.#run(job);
    };
    // One more than there are lanes, so that the next band has been copied by the time that a lane is free.
    const results = await Promise.allSettled(Array.from({ length: this.system.lanes + 1 }, carry));
    for (const result of results) if (result.status === "rejected") throw result.reason;
  }

  async #run([source, graph, feeds, target]: Job): Promise<void> {
    const band = view(source);
    const data = new Uint8Array(band.data as Uint8Array);
    const request = { graph, feeds: { ...feeds, lines: { ...band, data } as Tensor } };
    const { out } = await this.#withLane((ask) => ask(request, [data.buffer]));
    bytesOf(view(target).data).set(bytesOf(out as ArrayBufferView));
    discard([out]);
  }

  async #withLane(work: (ask: Ask) => Promise<FromLane>): Promise<FromLane> {
    const slot = this.#idle.pop() ?? (await new Promise<{ ask?: Ask }>((resolve) => this.#waiting.push(resolve)));
    try {
      slot.ask ??= await this.#start(() => Object.assign(slot, { ask: undefined }));
      return await work(slot.ask);
    } finally {
      (this.#waiting.shift() ?? ((free) => this.#idle.push(free)))(slot);
    }
  }

  async #start(onLoss: () => void): Promise<Ask> {
    let binary = await this.system.laneBinary?.(this.assets);
    let [resolve, reject] = [(_: FromLane) => {}, (_: HostFailure) => {}];
    const lose = (failure: HostFailure) => {
      lane.stop(); // WebAssembly may not be sound after a failure
      onLoss();
      reject(failure);
    };
    const lane = this.system.spawnLane(
      (answer) => (answer.failure ? lose(new HostFailure(...answer.failure)) : resolve(answer)),
      (cause) => lose(new HostFailure("runtime", `a pixel worker stopped: ${cause}`)),
    );
    return (request, transfer) =>
      new Promise((...settle) => {
        [resolve, reject] = settle;
        lane.post({ lane: { ...request, assets: this.assets, binary } }, transfer);
        binary = undefined; // it keeps that
      });
  }
}

const sessions = new Map<string, Session>();

/** A lane's own side. */
export async function answer(system: System, { assets, binary, graph, feeds = {} }: ToLane["lane"]): Promise<void> {
  try {
    if (binary) keepBinary(assets.ortWasm, binary);
    await system.runtime(null, assets);
    if (!graph) return system.post({}, []);
    const { ort, session } = sessions.get(graph.key) ?? (await createSession(system, assets, graph.model, {}, null));
    sessions.set(graph.key, { ort, session });
    const out = (await inTurn(ort, () => session.run(forRuntime(ort, feeds)))).out?.data as Uint8Array<ArrayBuffer>;
    system.post({ out }, [out.buffer]);
    discard(Object.values(feeds).map(({ data }) => data));
  } catch (error) {
    system.post(
      { failure: error instanceof HostFailure ? [error.kind, error.detail] : ["runtime", String(error)] },
      [],
    );
  }
}
