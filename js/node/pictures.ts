/** Pictures in Node: sharp, which is loaded by the first decode, and bmp-ts for the format that it lacks. */
import { decode as decodeBmp } from "bmp-ts";
import { Container } from "../worker/containers";
import { decodeWith, header } from "../worker/header";
import { type Decoded, HostFailure, type Pictures } from "../worker/host";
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
    throw new HostFailure(
      "unavailable",
      `sharp, which did not load (${String(error).split("\n")[0]}): npm install sharp`,
    );
  }
}

/** sharp's own binaries leave out HEVC, but it may have been built against a libvips that has it. */
async function checkCodec({ format }: Container): Promise<void> {
  if (format === "HEIC" && !(await loadSharp()).format.heif.input.fileSuffix?.includes(".heic")) {
    throw new HostFailure("unsupported", format);
  }
}

async function readWithSharp(file: Container): Promise<Decoded> {
  const sharp = await loadSharp();
  const parts = file.stripped();
  const image = sharp(parts.length > 1 ? Buffer.concat(parts) : file.data, {
    ignoreIcc: true,
    // Warnings are for files that other decoders read, such as a JPEG with stray bytes between its segments.
    failOn: "error",
    // The core has applied its own limits.
    limitInputPixels: false,
    unlimited: true,
  });
  const { space, hasAlpha } = await image.metadata();
  if (space === "cmyk") image.pipelineColourspace("cmyk").toColourspace("cmyk");
  else if ((space === "b-w" || space === "grey16") && !hasAlpha) image.toColourspace("b-w");
  const { data, info } = await image.raw().toBuffer({ resolveWithObject: true });
  const { width, height, channels } = info;
  const picture = { data, width, height, channels, alpha: hasAlpha && !isOpaque(data), orientation: file.orientation };
  return space === "cmyk" ? { ...picture, data: inksToLight(data, channels), channels: 4, alpha: hasAlpha } : picture;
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

function isOpaque(rgba: Uint8Array): boolean {
  for (let at = 3; at < rgba.length; at += 4) if (rgba[at] !== 255) return false;
  return true;
}

async function readBmp(file: Container): Promise<Decoded> {
  const bytes = Buffer.from(file.data.buffer, file.data.byteOffset, file.data.length);
  const { data, width, height } = decodeBmp(bytes, { toRGBA: true, maxResolutionInMP: Number.POSITIVE_INFINITY });
  return { data, width, height, channels: 4, alpha: false, orientation: 1 };
}
