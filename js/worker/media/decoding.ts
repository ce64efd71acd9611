/** What Node's and the browser's decoders have in common. */

import { type Bytes, type Container, type Decoded, HostFailure } from "../host";

/** Runs a decoder on a file, with the core's edits made. */
export async function decodeWith(
  file: Bytes,
  { format, edits }: Container,
  decoder: (edited: Bytes) => Promise<Decoded>,
): Promise<Decoded> {
  const picture = await decoder(edited(file, edits)).catch(failAsDamaged);
  // Some programs declare an alpha channel and leave it at zero.
  return format === "BMP" && alphaIsAll(0, picture.data) ? { ...picture, alpha: false } : picture;
}

export function failAsDamaged(error: unknown): never {
  throw error instanceof HostFailure ? error : new HostFailure("damaged", (error as Error).message ?? String(error));
}

function edited(file: Bytes, edits: Container["edits"]): Bytes {
  if (edits.length === 0) return file;
  const starts = [0, ...edits.map(([, end]) => end)];
  const pieces = starts.flatMap((from, n) => [file.subarray(from, edits[n]?.[0]), edits[n]?.[2] ?? []]);
  const result = new Uint8Array(pieces.reduce((sum, { length }) => sum + length, 0));
  let at = 0;
  for (const piece of pieces) {
    result.set(piece, at);
    at += piece.length;
  }
  return result;
}

export function alphaIsAll(level: number, rgba: Uint8Array): boolean {
  for (let at = 3; at < rgba.length; at += 4) if (rgba[at] !== level) return false;
  return true;
}

/** The orientation that means: turn clockwise by `rotation` degrees, then mirror left to right if `flip`. */
export function exifOrientation(rotation = 0, flip = false): number {
  return (flip ? [2, 5, 4, 7] : [1, 6, 3, 8])[rotation / 90] ?? 1;
}
