/** Pictures in Node, by sharp, which is loaded by the first decode. */

import { discard } from "../worker/graphs/pool";
import { type Bytes, type Container, type Decoded, HostFailure, type Pictures } from "../worker/host";
import { alphaIsAll, decodeWith } from "../worker/media/decoding";
import { readBmp } from "./bmp";
import { frames, probeVideo } from "./video";

export const pictures: Pictures = {
  decode: (bytes, container) =>
    decodeWith(bytes, container, (edited) =>
      container.format === "BMP" ? readBmp(edited) : readWithSharp(edited, container),
    ),

  probeVideo,
  frames,
};

async function loadSharp() {
  try {
    return (await import("sharp")).default;
  } catch (error) {
    throw new HostFailure("unavailable", `sharp did not load (${String(error).split("\n")[0]}); run npm install sharp`);
  }
}

async function readWithSharp(bytes: Bytes, file: Container): Promise<Decoded> {
  const sharp = await loadSharp();
  // sharp's own binaries leave out HEVC, but it may have been built against a libvips that has it.
  if (file.format === "HEIC" && !sharp.format.heif.input.fileSuffix?.includes(".heic")) {
    throw new HostFailure("unsupported", file.format);
  }
  const image = sharp(bytes, {
    ignoreIcc: true,
    // Warnings are for files that other decoders read, such as a JPEG with stray bytes between its segments.
    // But a tile that cannot be read is only a warning too, and would be left black.
    failOn: file.rare?.includes("TILED") ? "warning" : "error",
    // The core has applied its own limits.
    limitInputPixels: false,
    unlimited: true,
  });
  const { space, depth, hasAlpha: hasExtra } = await image.metadata();
  const hasAlpha = hasExtra && !file.spare_channel;
  if (file.spare_channel) image.removeAlpha();
  if (space === "cmyk") image.pipelineColourspace("cmyk").toColourspace("cmyk");
  else if (space === "b-w" && !hasAlpha) image.toColourspace("b-w");
  // libheif leaves a limited range as it is stored.
  if (file.limited_grey) image.linear(255 / 219, (0.5 - (16 * 255) / 219) * (depth === "ushort" ? 256 : 1));
  if (file.format === "GIF" && file.frame) {
    // Viewers show nothing around a first frame that is smaller than the canvas; sharp may show black.
    const [left, top, width, height] = file.frame;
    const [right, bottom] = [file.width - left - width, file.height - top - height];
    image.extract({ left, top, width, height }).extend({ left, top, right, bottom, background: "white" });
  }
  const deepInks = space === "cmyk" && depth === "ushort"; // which sharp would clip to 8 bits, and not scale
  const raw = image.raw({ depth: deepInks ? "ushort" : "uchar" });
  const { data: buffer, info } = await raw.toBuffer({ resolveWithObject: true });
  const data = deepInks ? buffer.filter((_, at) => at % 2) : await detachable(buffer);
  if (file.premultiplied && hasAlpha) divideByAlpha(data);
  const { width, height, channels } = info;
  const picture = {
    data,
    width,
    height,
    channels,
    alpha: hasAlpha && !alphaIsAll(255, data),
    orientation: 1,
    free: () => discard([data.buffer]),
  };
  return space === "cmyk" ? { ...picture, data: inksToLight(data, channels), channels: 4, alpha: hasAlpha } : picture;
}

/** The same memory in a buffer that `discard` can free. A native library's own would wait for a garbage collection. */
async function detachable(data: Uint8Array<ArrayBuffer>): Promise<Uint8Array> {
  const stream = new ReadableStream({ type: "bytes", start: (controller) => controller.enqueue(data) });
  return (await stream.getReader().read()).value as Uint8Array;
}

/** In place, on RGBA. libvips leaves this undone for AVIF and HEIC. */
function divideByAlpha({ buffer, byteOffset, length }: Uint8Array): void {
  const rgba = new Uint8ClampedArray(buffer, byteOffset, length);
  for (let at = 0; at < length; at++) {
    if (at % 4 < 3) rgba[at] = ((rgba[at] as number) * 255) / (rgba[at | 3] as number);
  }
}

/** Pillow's conversion, in place. sharp's goes through a press profile, which turns black into dark grey. */
function inksToLight(data: Uint8Array, channels: number): Uint8Array {
  let out = 0;
  for (let at = 0; at < data.length; at += channels) {
    const white = 255 - (data[at + 3] as number);
    for (let ink = 0; ink < 3; ink++) data[out++] = white - Math.round(((data[at + ink] as number) * white) / 255);
    data[out++] = channels > 4 ? (data[at + 4] as number) : 255;
  }
  return data.subarray(0, out);
}
