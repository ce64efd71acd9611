/** Large blocks of memory. Having the system map fresh pages costs about as much as resampling what goes in them. */

import type { Bytes } from "../host";

const MOST_BYTES = 96 << 20;
/** The allocator reuses smaller blocks by itself. */
const LEAST_BYTES = 1 << 18;
/** How much larger than asked a buffer may be, since the caches count only what was asked. */
const SLACK = 1.125;

/** The last to be given back comes first. */
const spare: ArrayBuffer[] = [];

/** Bytes that may have been used before. */
export function borrow(size: number): Bytes {
  const at = spare.findIndex(({ byteLength }) => byteLength >= size && byteLength <= size * SLACK);
  return new Uint8Array(at < 0 ? new ArrayBuffer(size) : (spare.splice(at, 1)[0] as ArrayBuffer), 0, size);
}

export function giveBack({ buffer }: Bytes): void {
  if (buffer.byteLength < LEAST_BYTES) return;
  if (buffer.byteLength > MOST_BYTES) discard([buffer]);
  else spare.unshift(buffer);
  while (spare.length > 16 || spare.reduce((sum, { byteLength }) => sum + byteLength, 0) > MOST_BYTES) {
    discard(spare.splice(-1));
  }
}

const { port1: nowhere } = new MessageChannel();
nowhere.close();

/** Frees memory now, while it is still in the CPU's cache, and not at some later garbage collection. */
export function discard(buffers: ArrayBufferLike[]): void {
  const detachable = buffers as (ArrayBuffer & { transfer(length: number): unknown })[];
  if ("transfer" in ArrayBuffer.prototype) for (const buffer of detachable) buffer.transfer(0);
  else nowhere.postMessage(null, detachable); // Node 20
}
