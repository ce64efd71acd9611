/** Moves EXIF data from a WebP to a JPEG, without reading it. */

const JPEG_PREFIX = "Exif\0\0";
const LARGEST_SEGMENT = 0xffff;

const ascii = (bytes: Uint8Array, start: number, end: number) => String.fromCharCode(...bytes.subarray(start, end));

/** A WebP without its EXIF chunk, and what the chunk held. Any other file is given back as it is. */
export async function takeExif(file: Blob): Promise<[plain: Blob, exif?: Uint8Array<ArrayBuffer>]> {
  if ((await file.slice(8, 12).text()) !== "WEBP") return [file];
  const bytes = new Uint8Array(await file.arrayBuffer());
  const view = new DataView(bytes.buffer);
  for (let at = 12; at + 8 <= bytes.length; ) {
    const size = view.getUint32(at + 4, true);
    if (ascii(bytes, at, at + 4) === "EXIF") {
      const data = bytes.subarray(at + 8, at + 8 + size);
      const plain = new Blob([file.slice(0, at), "JUNK", file.slice(at + 4)]); // decoders skip an unknown chunk
      return [plain, data.subarray(ascii(data, 0, 6) === JPEG_PREFIX ? 6 : 0)];
    }
    at += 8 + size + (size % 2);
  }
  return [file];
}

export function withExif(jpeg: Blob, exif: Uint8Array<ArrayBuffer>): Blob {
  const data = exif.subarray(0, LARGEST_SEGMENT - 2 - JPEG_PREFIX.length);
  const size = 2 + JPEG_PREFIX.length + data.length;
  return new Blob([jpeg.slice(0, 2), Uint8Array.of(0xff, 0xe1, size >> 8, size), JPEG_PREFIX, data, jpeg.slice(2)]);
}
