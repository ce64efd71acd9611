/** What Node's and the browser's decoders have in common. */
import type { Container } from "./containers";
import { header, upright } from "./header";
import { type Decoded, HostFailure } from "./host";

/** Runs a decoder on a whole file. The core has planned for the header's size, so no other may come out. */
export async function decodeWith(file: Container, decoder: () => Promise<Decoded>): Promise<Decoded> {
  if (!file.complete) throw new HostFailure("incomplete");
  const expected = header(file);
  const picture = await decoder().catch((error) => {
    throw file.failure(error);
  });
  const { width, height } = upright(picture);
  if (width !== expected.width || height !== expected.height) {
    throw new HostFailure("damaged", "its header gives another size than its pixels");
  }
  // Some programs declare an alpha channel and leave it at zero.
  return file.format === "BMP" && alphaIsAll(0, picture.data) ? { ...picture, alpha: false } : picture;
}

export function alphaIsAll(level: number, rgba: Uint8Array): boolean {
  for (let at = 3; at < rgba.length; at += 4) if (rgba[at] !== level) return false;
  return true;
}

/** The orientation that means: turn clockwise by `rotation` degrees, then mirror left to right if `flip`. */
export function exifOrientation(rotation = 0, flip = false): number {
  return (flip ? [2, 5, 4, 7] : [1, 6, 3, 8])[rotation / 90] ?? 1;
}
