/**
 * What a picture file's structure says: its format, its orientation and whether all of it is there.
 *
 * Decoders disagree on each of these, and some refuse a good picture over its metadata. So every host settles them
 * before its decoder sees the file, by the same rules: `py/inlaid/native/containers.py` is this module's twin.
 */
import { type Bytes, HostFailure } from "./host";

const SIGNATURES = {
  JPEG: "\xff\xd8\xff",
  PNG: "\x89PNG",
  GIF: "GIF8[79]a",
  WEBP: "RIFF....WEBP",
  BMP: "BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
  TIFF: "II[*+]\0|MM\0[*+]",
  AVIF: "\0\0\0.ftyp(....){0,8}avi[fs]",
  HEIC: "\0\0\0.ftyp(....){0,8}he[iv][cxms]",
  // The rest are known only so that the refusal can name them.
  "JPEG XL": "\xff\x0a|\0\0\0\x0cJXL ",
  "JPEG 2000": "\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
  ICO: "\0\0\x01\0[^\0]\0",
  PSD: "8BPS",
  PDF: "%PDF-",
  EPS: "%!PS|\xc5\xd0\xd3\xc6",
  SVG: "(\xef\xbb\xbf)?\\s*(<[?!][^>]*>\\s*)*<svg",
};
const PNG_PIXEL_CHUNKS = ["IHDR", "PLTE", "tRNS", "IDAT", "IEND"];
const TIFF_INTEGER_BYTES: Record<number, number> = { 1: 1, 3: 2, 4: 4, 16: 8 };
const ORIENTATION = 274;

export type Format = keyof typeof WALKS;

/** Reads fields out of bytes, and throws a RangeError past their end. */
export class Reader {
  constructor(readonly data: Bytes) {}

  uint(at: number, length: number, littleEndian = false): number {
    if (at + length > this.data.length) throw new RangeError("the data ends early");
    let value = 0;
    for (let i = 0; i < length; i++)
      value = value * 256 + (this.data[littleEndian ? at + length - 1 - i : at + i] ?? 0);
    return value;
  }

  text(at: number, length: number): string {
    return String.fromCharCode(...this.data.subarray(at, at + length));
  }
}

/** The name of the first pattern that the file starts with. */
export function recognise(file: Reader, signatures: Record<string, string>): string | undefined {
  const start = file.text(0, 1024);
  return Object.keys(signatures).find((name) => new RegExp(`^(${signatures[name]})`, "s").test(start));
}

export class Container extends Reader {
  readonly format: Format;
  readonly complete: boolean = false;
  exif?: Bytes;
  /** The stored size, for the formats whose walk passes it. */
  size?: { width: number; height: number };
  /** Where a GIF's first frame lies on its canvas. */
  frame?: { left: number; top: number; width: number; height: number };
  /** Whether a TIFF's extra channel is something other than alpha, such as a saved selection. */
  spareChannel = false;
  /** Byte ranges that a decoder must not see, each with what stands in its place. */
  readonly metadata: [start: number, end: number, filler?: Bytes][] = [];

  /** Walks a file's structure, whatever its name says it is. */
  constructor(data: Bytes) {
    super(data);
    const name = recognise(this, SIGNATURES);
    if (!name) throw new HostFailure("unknown");
    if (!(name in WALKS)) throw new HostFailure("unsupported", name);
    this.format = name as Format;
    try {
      this.complete = WALKS[this.format](this);
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
    }
  }

  /** The orientation in the EXIF block. A block too damaged to give one leaves the picture as it is stored. */
  get orientation(): number {
    if (!this.exif) return 1;
    try {
      const prefix = new Reader(this.exif).text(0, 6) === "Exif\0\0" ? 6 : 0;
      const [value = 1] = tiffTag(new Reader(this.exif.subarray(prefix)), ORIENTATION);
      return value >= 1 && value <= 8 ? value : 1;
    } catch {
      return 1;
    }
  }

  /** The file without its metadata. */
  stripped(): Bytes {
    if (!this.metadata.length) return this.data;
    const result = new Uint8Array(this.data.length + 1); // a GIF may gain its trailer
    let [from, length] = [0, 0];
    const append = (part: ArrayLike<number>) => {
      result.set(part, length);
      length += part.length;
    };
    for (const [start, end, filler = []] of this.metadata) {
      append(this.data.subarray(from, start));
      append(filler);
      from = end;
    }
    append(this.data.subarray(from));
    return result.subarray(0, length);
  }

  /** The refusal when the decoder is missing. A cut file is called that first, as it is on every host. */
  unsupported(): HostFailure {
    return this.complete ? new HostFailure("unsupported", this.format) : new HostFailure("incomplete");
  }

  /** What a decoder's error means for this file. */
  failure(error: unknown): HostFailure {
    if (error instanceof HostFailure) return error;
    if (!this.complete) return new HostFailure("incomplete");
    return new HostFailure("damaged", error instanceof Error ? error.message : String(error));
  }
}

/** A tag's integers in the first directory of a TIFF file or an EXIF block. Empty if it has no such tag. */
function tiffTag(tiff: Reader, tag: number): number[] {
  const order = tiff.text(0, 2);
  if (order !== "II" && order !== "MM") return [];
  const uint = (at: number, length: number) => tiff.uint(at, length, order === "II");
  const [word, counter] = tiff.text(2, 2).includes("+") ? [8, 8] : [4, 2];
  const directory = uint(word, word);
  for (let index = 0; index < Math.min(uint(directory, counter), 0xffff); index++) {
    const entry = directory + counter + index * (4 + 2 * word);
    const size = TIFF_INTEGER_BYTES[uint(entry + 2, 2)];
    if (uint(entry, 2) !== tag || !size) continue;
    const count = uint(entry + 4, word);
    const at = count * size <= word ? entry + 4 + word : uint(entry + 4 + word, word);
    uint(at + count * size, 0); // before allocating for a count that the file cannot hold
    return Array.from({ length: count }, (_, i) => uint(at + i * size, size));
  }
  return [];
}

const ascii = (text: string) => new TextEncoder().encode(text);

function jpeg(file: Container): boolean {
  const { data } = file;
  for (let at = 2; ; ) {
    const start = at++;
    const marker = file.uint(start, 2) - 0xff00;
    if (marker < 2 || marker === 0xff || (marker >= 0xd0 && marker <= 0xd8)) continue;
    if (marker === 0xd9 || marker === 0xda) {
      // Compressed data cannot spell the end marker. Other pictures or a video may follow it.
      let end = data.length - 2;
      while (end >= start && !(data[end] === 0xff && data[end + 1] === 0xd9)) end--;
      return end >= start;
    }
    at = start + 2 + file.uint(start + 2, 2);
    // Comments, and application segments other than JFIF's and Adobe's, which say how colour is stored.
    if (marker === 0xfe || (marker > 0xe0 && marker <= 0xef && marker !== 0xee)) file.metadata.push([start, at]);
    if (marker === 0xe1 && file.text(start + 4, 6) === "Exif\0\0") file.exif ??= data.subarray(start + 4, at);
    if (marker >> 4 === 0xc && ![0xc4, 0xc8, 0xcc].includes(marker)) {
      file.size ??= { width: file.uint(start + 7, 2), height: file.uint(start + 5, 2) };
    }
  }
}

function png(file: Container): boolean {
  let at = 8;
  for (let kind = ""; kind !== "IEND"; ) {
    const start = at;
    at += file.uint(start, 4) + 12;
    kind = file.text(start + 4, 4);
    if (!PNG_PIXEL_CHUNKS.includes(kind)) file.metadata.push([start, at]);
    if (kind === "eXIf") file.exif ??= file.data.subarray(start + 8, at - 4);
  }
  return at <= file.data.length;
}

function gif(file: Container): boolean {
  const byte = (at: number) => file.uint(at, 1);
  const short = (at: number) => file.uint(at, 2, true);
  const afterPalette = (at: number, flags: number) => at + (flags & 0x80 ? 6 << (flags & 7) : 0);
  const afterBlocks = (at: number) => {
    while (byte(at)) at += byte(at) + 1;
    return at + 1;
  };
  let at = afterPalette(13, byte(10));
  for (let kind = byte(at); kind !== 0x2c; kind = byte(at)) {
    if (kind && kind !== 0x21) throw new HostFailure("damaged", "it has stray bytes before its first frame");
    at = kind ? afterBlocks(at + 2) : at + 1;
  }
  const [left, top, width, height] = [short(at + 1), short(at + 3), short(at + 5), short(at + 7)];
  file.frame = { left, top, width, height };
  file.size = { width: Math.max(short(6), left + width), height: Math.max(short(8), top + height) };
  const end = afterBlocks(afterPalette(at + 10, byte(at + 9)) + 1);
  // Decoders resize the canvas by rules of their own if the frame overflows it or the version is 87a.
  const canvas = new Uint8Array(Uint16Array.of(file.size.width, file.size.height).buffer);
  file.metadata.push([3, 6, ascii("89a")], [6, 10, canvas], [end, file.data.length, ascii(";")]);
  return true;
}

function webp(file: Container): boolean {
  const end = 8 + file.uint(4, 4, true);
  for (let at = 12; at + 8 <= Math.min(end, file.data.length); ) {
    const length = file.uint(at + 4, 4, true);
    if (file.text(at, 4) === "EXIF") {
      file.exif ??= file.data.subarray(at + 8, at + 8 + length);
      file.metadata.push([at, at + 4, ascii("JUNK")]); // renamed, so that the file's length holds
    }
    at += 8 + length + (length % 2);
  }
  return end <= file.data.length;
}

function bmp(file: Container): boolean {
  const uint = (at: number, length: number) => file.uint(at, length, true);
  const [width, height, bits, compression] =
    uint(14, 4) === 12
      ? [uint(18, 2), uint(20, 2), uint(24, 2), 0]
      : [uint(18, 4), Math.abs(uint(22, 4) | 0), uint(28, 2), uint(30, 4)];
  file.size = { width, height };
  if (compression === 0 && bits === 32 && uint(14, 4) >= 56) {
    // The colour masks mean nothing in this kind of file, but some decoders apply them.
    file.metadata.push([54, 70, new Uint8Array(Uint32Array.of(0xff0000, 0xff00, 0xff, 0).buffer)]);
  }
  // Some writers leave out the last row's padding.
  const rows = Math.ceil((width * bits) / 32) * 4 * (height - 1) + Math.ceil((width * bits) / 8);
  return uint(10, 4) + (compression === 0 || compression === 3 ? rows : uint(34, 4)) <= file.data.length;
}

function tiff(file: Container): boolean {
  const tag = (number: number) => tiffTag(file, number);
  file.exif = file.data;
  // A camera's raw file is a TIFF whose first picture is a thumbnail: it has a DNG version, or is marked reduced.
  if (tag(50706).length || tag(254)[0] === 1) throw new HostFailure("unsupported", "CAMERA RAW");
  // No rule says which of these samples are black and white.
  if (tag(258).some((bits) => bits > 16) || tag(339).some((kind) => kind === 2 || kind === 3)) {
    throw new HostFailure("unsupported", "32-BIT OR SIGNED TIFF");
  }
  if ([8, 9, 10].includes(tag(262)[0] ?? 0)) throw new HostFailure("unsupported", "LAB TIFF");
  file.spareChannel = tag(338)[0] === 0;
  file.size = { width: tag(256)[0] ?? 0, height: tag(257)[0] ?? 0 };
  const lengths = [...tag(279), ...tag(325)];
  return [...tag(273), ...tag(324)].every((start, i) => start + (lengths[i] ?? 0) <= file.data.length);
}

/** The boxes of an AVIF, HEIC or MP4 file between two offsets, each with the range of its content. */
export function* boxes(file: Reader, from: number, to: number) {
  for (let at = from; at + 8 <= to; ) {
    const long = file.uint(at, 4) === 1 && at + 16 <= to;
    const length = (long ? file.uint(at + 8, 8) : file.uint(at, 4)) || to - at;
    const box = { kind: file.text(at + 4, 4), start: at + (long ? 16 : 8), end: at + Math.max(length, 8) };
    yield box;
    at = box.end;
  }
}

/** Whether an AVIF, HEIC or MP4 file has both its index and its media, in full. */
export function boxesAreWhole(file: Reader): boolean {
  const seen = new Set<string>();
  for (const { kind, end } of boxes(file, 0, file.data.length)) {
    if (!["meta", "moov", "moof", "mdat"].includes(kind)) continue;
    if (end > file.data.length) return false;
    seen.add(kind);
  }
  return seen.has("mdat") && seen.size > 1;
}

function avif(file: Container): boolean {
  // An animation also holds its first frame as a still picture, and libvips opens only files that claim to be one.
  if (file.text(8, 4) === "avis") file.metadata.push([8, 12, ascii("avif")]);
  return boxesAreWhole(file);
}

const WALKS = {
  JPEG: jpeg,
  PNG: png,
  GIF: gif,
  WEBP: webp,
  BMP: bmp,
  TIFF: tiff,
  AVIF: avif,
  HEIC: boxesAreWhole,
};
