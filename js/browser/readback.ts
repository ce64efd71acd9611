/**
 * Getting an ImageBitmap's pixels out of the browser unchanged.
 *
 * Privacy modes add noise to what a canvas gives back, and do not say so. A route is therefore used only after it has
 * returned a known picture exactly.
 */

import { borrow, giveBack } from "../worker/graphs/pool";
import { type Decoded, HostFailure } from "../worker/host";
import { alphaIsAll, exifOrientation } from "../worker/media/decoding";

export const AS_STORED: ImageBitmapOptions = { premultiplyAlpha: "none", colorSpaceConversion: "none" };

/** Gives nothing for a bitmap that it cannot read. */
type Route = (bitmap: ImageBitmap) => Promise<Decoded | undefined>;

/** Two PNGs whose pixel at (x, y) is `knownPixel(x, y)`, the first without its alpha. */
const KNOWN = {
  opaque:
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAIAAAAlC+aJAAAAUUlEQVR42u3PwQkAMAgEsLO4/8o6RR9CIAukUtM57KXnNAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAYH/FqNqMW3Mc5BNAAAAAElFTkSuQmCC",
  translucent:
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAYAAACqaXHeAAAAaklEQVR42u3QwQ0AIAgEsMOw/8QmuIf00QVaqZnOZKuTnruZAAECBAgQIECAAAECBAgQIECAAAECBAgQIECAAAECBAgQIECAAAECBAgQIECAAAECBAgQIECAAAECBAgQIECAAAECBAj4wQOLHbRN42tmAQAAAABJRU5ErkJggg==",
};
const KNOWN_SIDE = 64;
const knownPixel = (x: number, y: number) => [4 * x, 4 * y + 1, 255 - x - y, 255 - 4 * y] as const;

const errors = new Map<string, Promise<number>>();

export async function readBack(bitmap: ImageBitmap): Promise<Decoded> {
  for (const [name, route] of Object.entries({ throughFrame, throughCanvas })) {
    const error = (kind: keyof typeof KNOWN) => {
      if (!errors.has(name + kind))
        errors.set(
          name + kind,
          largestError(route, kind).catch(() => 255),
        );
      return errors.get(name + kind) as Promise<number>;
    };
    const picture = (await error("opaque")) === 0 && (await route(bitmap));
    // Premultiplying costs some browsers one level. That is rounding, the same on every visit, and not noise.
    if (picture && (!picture.alpha || (await error("translucent")) <= 1)) return picture;
  }
  throw new HostFailure(
    "unavailable",
    "this browser alters the pixels that a page reads; turn off fingerprinting protection for this site",
  );
}

/** How far a route's reading of a known picture is from the truth, once both are flattened over white. */
async function largestError(route: Route, kind: keyof typeof KNOWN): Promise<number> {
  const file = Uint8Array.from(atob(KNOWN[kind]), (character) => character.charCodeAt(0));
  const bitmap = await createImageBitmap(new Blob([file]), AS_STORED);
  const picture = await route(bitmap).finally(() => bitmap.close());
  if (!picture) return 255;
  const overWhite = (level = 0, alpha = 255) => Math.round((level * alpha) / 255) + 255 - alpha;
  return picture.data.reduce((largest, level, at, data) => {
    if (at % 4 === 3) return largest;
    const known = knownPixel((at >> 2) % KNOWN_SIDE, Math.floor(at / 4 / KNOWN_SIDE));
    const truth = overWhite(known[picture.blueFirst ? 2 - (at % 4) : at % 4], kind === "opaque" ? 255 : known[3]);
    return Math.max(largest, Math.abs(overWhite(level, picture.alpha ? data[at | 3] : 255) - truth));
  }, 0);
}

/** A frame made from a bitmap shares its memory, so this is one copy, with no premultiplying. */
async function throughFrame(bitmap: ImageBitmap): Promise<Decoded | undefined> {
  const frame: VideoFrame & { rotation?: number; flip?: boolean } = new VideoFrame(bitmap, { timestamp: 0 });
  try {
    if (!frame.visibleRect || !/^(RGB|BGR)[AX]$/.test(frame.format ?? "")) return undefined;
    const { width, height } = frame.visibleRect;
    const data = borrow(width * height * 4);
    await frame.copyTo(data);
    const alpha = frame.format?.endsWith("A") === true && !alphaIsAll(255, data);
    const [orientation, blueFirst] = [exifOrientation(frame.rotation, frame.flip), frame.format?.startsWith("BGR")];
    return { data, width, height, channels: 4, alpha, orientation, blueFirst, free: () => giveBack(data) };
  } finally {
    frame.close();
  }
}

async function throughCanvas(bitmap: ImageBitmap): Promise<Decoded | undefined> {
  const { width, height } = bitmap;
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  if (!context) return undefined;
  context.drawImage(bitmap, 0, 0);
  const data = new Uint8Array(context.getImageData(0, 0, width, height).data.buffer);
  context.canvas.width = 0; // frees its memory now
  return { data, width, height, channels: 4, alpha: !alphaIsAll(255, data), orientation: 1 };
}
