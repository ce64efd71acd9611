/** Pictures in Node, by sharp, which is loaded by the first decode. */
import { Container } from "../worker/containers";
import { alphaIsAll, decodeWith } from "../worker/decoding";
import { header } from "../worker/header";
import { type Decoded, HostFailure, type Pictures } from "../worker/host";
import { discard } from "../worker/pool";
import { readBmp } from "./bmp";
import { frames, probeVideo } from "./video";

export const pictures: Pictures = {
  async probe(bytes) {
    const file = new Container(bytes);
    await checkCodec(file);
    return header(file);
  },
  async decode(bytes) {
    const file = new Container(bytes);
    await checkCodec(file);
    return decodeWith(file, () => (file.format === "BMP" ? readBmp(file) : readWithSharp(file)));
  },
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

/** sharp's own binaries leave out HEVC, but it may have been built against a libvips that has it. */
async function checkCodec(file: Container): Promise<void> {
  if (file.format === "HEIC" && !(await loadSharp()).format.heif.input.fileSuffix?.includes(".heic")) {
    throw file.unsupported();
  }
}

async function readWithSharp(file: Container): Promise<Decoded> {
  const sharp = await loadSharp();
  const image = sharp(file.stripped(), {
    ignoreIcc: true,
    // Warnings are for files that other decoders read, such as a JPEG with stray bytes between its segments.
    failOn: "error",
    // The core has applied its own limits.
    limitInputPixels: false,
    unlimited: true,
  });
  const { space, hasAlpha: hasExtra } = await image.metadata();
  const hasAlpha = hasExtra && !file.spareChannel;
  if (file.spareChannel) image.removeAlpha();
  if (space === "cmyk") image.pipelineColourspace("cmyk").toColourspace("cmyk");
  else if (space === "b-w" && !hasAlpha) image.toColourspace("b-w");
  if (file.frame && file.size) {
    // Viewers show nothing around a first frame that is smaller than the canvas; sharp may show black.
    const { left, top, width, height } = file.frame;
    const [right, bottom] = [file.size.width - left - width, file.size.height - top - height];
    image.extract(file.frame).extend({ left, top, right, bottom, background: "white" });
  }
  const { data: buffer, info } = await image.raw().toBuffer({ resolveWithObject: true });
  const data = await detachable(buffer);
  const { width, height, channels } = info;
  const picture = {
    data,
    width,
    height,
    channels,
    alpha: hasAlpha && !alphaIsAll(255, data),
    orientation: file.orientation,
    free: () => discard([data.buffer]),
  };
  return space === "cmyk" ? { ...picture, data: inksToLight(data, channels), channels: 4, alpha: hasAlpha } : picture;
}

/** The same memory in a buffer that `discard` can free. A native library's own would wait for a garbage collection. */
async function detachable(data: Uint8Array<ArrayBuffer>): Promise<Uint8Array> {
  const stream = new ReadableStream({ type: "bytes", start: (controller) => controller.enqueue(data) });
  return (await stream.getReader().read()).value as Uint8Array;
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
