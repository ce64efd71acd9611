/**
 * Getting an ImageBitmap's pixels out of the browser unchanged.
 *
 * Privacy modes add noise to what a canvas gives back, and do not say so. A route is therefore used only after it has
 * returned a known picture exactly.
 */
import { alphaIsAll, exifOrientation } from "../worker/decoding";
import { type Decoded, HostFailure } from "../worker/host";

export const AS_STORED: ImageBitmapOptions = { premultiplyAlpha: "none", colorSpaceConversion: "none" };

/** Gives nothing for a bitmap that it cannot read. */
type Route = (bitmap: ImageBitmap) => Promise<Decoded | undefined>;

const KNOWN_SIDE = 64;
/** A PNG whose pixel at (x, y) is `knownPixel(x, y)`. */
const KNOWN_PNG =
  "iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAYAAACqaXHeAAAAaklEQVR42u3QwQ0AIAgEsMOw/8QmuIf00QVaqZnOZKuTnruZAAECBAgQIECAAAECBAgQIECAAAECBAgQIECAAAECBAgQIECAAAECBAgQIECAAAECBAgQIECAAAECBAgQIECAAAECBAj4wQOLHbRN42tmAQAAAABJRU5ErkJggg==";
const knownPixel = (x: number, y: number) => [4 * x, 4 * y + 1, 255 - x - y, 255 - 4 * y] as const;

const verdicts = new Map<Route, Promise<boolean>>();

export async function readBack(bitmap: ImageBitmap): Promise<Decoded> {
  for (const route of [throughFrame, throughCanvas]) {
    if (!verdicts.has(route))
      verdicts.set(
        route,
        isExact(route).catch(() => false),
      );
    const picture = (await verdicts.get(route)) && (await route(bitmap));
    if (picture) return picture;
  }
  throw new HostFailure(
    "unavailable",
    "a browser that gives pixels back unchanged: turn off fingerprinting protection for this site",
  );
}

/** Colour under alpha need only be right once it is flattened over white. */
async function isExact(route: Route): Promise<boolean> {
  const file = Uint8Array.from(atob(KNOWN_PNG), (character) => character.charCodeAt(0));
  const bitmap = await createImageBitmap(new Blob([file]), AS_STORED);
  const picture = await route(bitmap).finally(() => bitmap.close());
  const overWhite = (level = 0, alpha = 0) => Math.round((level * alpha) / 255) + 255 - alpha;
  return (
    picture?.data.every((level, at, data) => {
      const known = knownPixel((at >> 2) % KNOWN_SIDE, Math.floor(at / 4 / KNOWN_SIDE));
      return at % 4 === 3 || overWhite(level, data[at | 3]) === overWhite(known[at % 4], known[3]);
    }) ?? false
  );
}

/** A frame made from a bitmap shares its memory, so this is one copy, with no premultiplying. */
async function throughFrame(bitmap: ImageBitmap): Promise<Decoded | undefined> {
  const frame: VideoFrame & { rotation?: number; flip?: boolean } = new VideoFrame(bitmap, { timestamp: 0 });
  try {
    if (!frame.visibleRect || !/^(RGB|BGR)[AX]$/.test(frame.format ?? "")) return undefined;
    const { width, height } = frame.visibleRect;
    const data = new Uint8Array(width * height * 4);
    await frame.copyTo(data);
    if (frame.format?.startsWith("BGR")) swapRedAndBlue(data);
    const alpha = frame.format?.endsWith("A") === true && !alphaIsAll(255, data);
    return { data, width, height, channels: 4, alpha, orientation: exifOrientation(frame.rotation, frame.flip) };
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

function swapRedAndBlue(data: Uint8Array): void {
  const words = new Int32Array(data.buffer);
  for (let at = 0; at < words.length; at++) {
    const word = words[at] as number;
    words[at] = (word & 0xff00ff00) | ((word & 0xff) << 16) | ((word >> 16) & 0xff);
  }
}
