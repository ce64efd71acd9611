/** Memory that is used again. Having the system map fresh pages costs about as much as resampling what goes in them. */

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
  nowhere.postMessage(null, (arrays as Uint8Array<ArrayBuffer>[]).map(({ buffer }) => buffer));
}
