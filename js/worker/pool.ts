/** Large blocks of memory. Having the system map fresh pages costs about as much as resampling what goes in them. */

import { ARRAYS, type DataType, elementCount, type Tensor } from "../api/tensor";

const STEP_BYTES = 1 << 20;
const MOST_BYTES = 64 << 20;
/** How much larger than asked a buffer may be, since the caches count only what was asked. */
const SLACK = 1.125;

const spare: Uint8Array[] = [];

export function borrow(size: number): Uint8Array {
  const at = spare.findIndex(({ length }) => length >= size && length <= size * SLACK);
  return at < 0 ? new Uint8Array(size) : (spare.splice(at, 1)[0] as Uint8Array);
}

export function giveBack(memory: Uint8Array): void {
  if (memory.length < 1 << 18) return; // the allocator reuses small blocks by itself
  spare.unshift(memory);
  while (spare.length > 16 || spare.reduce((sum, { length }) => sum + length, 0) > MOST_BYTES) spare.pop();
}

const { port1: nowhere } = new MessageChannel();
nowhere.close();

/** Frees memory now, while it is still in the CPU's cache, and not at some later garbage collection. */
export function discard(arrays: unknown[]): void {
  nowhere.postMessage(
    null,
    (arrays as Uint8Array<ArrayBuffer>[]).map(({ buffer }) => buffer),
  );
}

const filling = new WeakMap<ArrayBufferLike, () => Promise<void>>();

/** Zeros, and `ones`. Its pages are written in the background, while other threads decode and resize: await `filled`. */
export function allocate(
  type: DataType,
  dims: number[],
  ones: [number, number][],
  pause: () => Promise<unknown>,
): Tensor {
  const data = new ARRAYS[type](elementCount(dims));
  const step = STEP_BYTES / data.BYTES_PER_ELEMENT;
  let wanted = false;
  async function fill(value: number, runs: [number, number][]) {
    for (const [start, stop] of runs) {
      for (let at = start; at < stop; at += step) {
        if (at > start) await pause();
        if (wanted && value === 0) return; // the zeros are there already, and were written only to map their pages
        data.fill((type === "int64" ? BigInt(value) : value) as never, at, Math.min(at + step, stop));
      }
    }
  }
  const done = ones.length > 0 ? fill(1, ones) : fill(0, [[0, data.length]]);
  filling.set(data.buffer, () => {
    wanted = true;
    return done;
  });
  return { type, dims, data } as Tensor;
}

export function filled(buffers: ArrayBufferLike[]): Promise<unknown> {
  return Promise.all(buffers.map((buffer) => filling.get(buffer)?.()));
}
