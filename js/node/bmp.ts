/** BMP files, which sharp does not read. */
import { decode } from "bmp-ts";
import type { Bytes, Decoded } from "../worker/host";
import { alphaIsAll } from "../worker/media/decoding";

export async function readBmp({ buffer, byteOffset, length }: Bytes): Promise<Decoded> {
  const bytes = Buffer.from(buffer, byteOffset, length);
  const bmp = decode(bytes.readUInt32LE(14) === 12 ? fromOs2(bytes) : bytes, {
    toRGBA: true,
    maxResolutionInMP: Number.POSITIVE_INFINITY,
  });
  const { data, width, height, bitPP } = bmp;
  if (bitPP === 16) {
    // The library pads 5- and 6-bit samples with zeros, which leaves white at 248.
    const green = bytes.readUInt32LE(30) === 3 && bytes.readUInt32LE(58) === 0x7e0 ? 252 : 248;
    const scales = [248, green, 248, 255];
    data.set(data.map((level, at) => Math.min(255, (level * 255) / (scales[at % 4] as number))));
  }
  return { data, width, height, channels: 4, alpha: bitPP === 32 && !alphaIsAll(255, data), orientation: 1 };
}

/** The oldest kind has a shorter header, and three bytes for each palette colour instead of four. */
function fromOs2(old: Buffer): Buffer {
  const start = old.readUInt32LE(10);
  const colours = Math.min(256, Math.floor((start - 26) / 3));
  const head = Buffer.alloc(54 + 4 * colours);
  head.write("BM");
  const [width, height, planesAndBits] = [old.readUInt16LE(18), old.readUInt16LE(20), old.readUInt32LE(22)];
  for (const [i, field] of [head.length, 40, width, height, planesAndBits].entries())
    head.writeUInt32LE(field, 10 + 4 * i);
  head.writeUInt32LE(colours, 46);
  for (let i = 0; i < colours; i++) old.copy(head, 54 + 4 * i, 26 + 3 * i, 29 + 3 * i);
  return Buffer.concat([head, old.subarray(start)]);
}
