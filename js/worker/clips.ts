/** Video files through mediabunny, in Node and the browser. `py/inlaid/native/video.py` follows the same rules. */
import type * as Mediabunny from "mediabunny";
import type { Input, VideoSinkDecoderOptions } from "mediabunny";
import { boxesAreWhole, Reader, recognise } from "./containers";
import { exifOrientation } from "./decoding";
import { upright } from "./header";
import { type Bytes, type Clip, type Decoded, HostFailure } from "./host";
import { toRgb } from "./yuv";

/** The parts of mediabunny that are used, so that a bundle can leave out the rest. */
export type Library = Pick<
  typeof Mediabunny,
  "BufferSource" | "EncodedPacketSink" | "Input" | "VideoSampleSink" | "MATROSKA" | "MP4" | "QTFF" | "WEBM"
>;

/** Containers that only CPython reads, so that the refusal can name them. */
const OTHERS = {
  AVI: "RIFF....AVI ",
  FLV: "FLV\x01",
  GIF: "GIF8[79]a",
  OGG: "OggS",
  MPEG: "\0\0\x01\xba|(G.{187}){3}",
};

export async function readClip(library: Library, bytes: Bytes): Promise<Clip> {
  const input = open(library, bytes);
  try {
    const { track, stamps, ...frame } = await describe(library, input);
    // Whole ticks are subtracted, so that the times are the very numbers that CPython gets.
    const resolution = await track.getTimeResolution();
    const ticks = (stamp = 0) => Math.round(stamp * resolution);
    const times = stamps.map((stamp) => (ticks(stamp) - ticks(stamps[0])) / resolution);
    return { ...upright(frame), times, rate: rate(times) };
  } catch (error) {
    throw failure(error);
  } finally {
    input.dispose();
  }
}

export async function* readFrames(
  library: Library,
  bytes: Bytes,
  indices: number[],
  options?: VideoSinkDecoderOptions,
): AsyncGenerator<Decoded> {
  const input = open(library, bytes);
  try {
    const { track, stamps, orientation, ...size } = await describe(library, input);
    if (!(await track.canDecode())) {
      const codec = await track.getCodec();
      throw new HostFailure("unsupported", codec === "avc" ? "H.264" : (codec?.toUpperCase() ?? "UNKNOWN CODEC"));
    }
    const colour = await track.getColorSpace();
    const wanted = indices.map((index) => stamps[index] as number);
    for await (const sample of new library.VideoSampleSink(track, options).samplesAtTimestamps(wanted)) {
      if (!sample) throw new Error("some of its frames cannot be decoded");
      const data = await toRgb(sample, colour, size).finally(() => sample.close());
      yield { data, ...size, channels: 3, alpha: false, orientation };
    }
  } catch (error) {
    throw failure(error);
  } finally {
    input.dispose();
  }
}

function open({ Input, BufferSource, MP4, QTFF, WEBM, MATROSKA }: Library, bytes: Bytes): Input {
  const file = new Reader(bytes);
  const start = file.text(0, 1024);
  const matroska = start.startsWith("\x1a\x45\xdf\xa3");
  if (!matroska && !/^....(ftyp(?!avif|hei[cx]|mif1)|moov|mdat|wide|free)/s.test(start)) {
    const name = recognise(file, OTHERS);
    throw name ? new HostFailure("unsupported", name) : new HostFailure("unknown");
  }
  // A demuxer would give what there is of a cut file, as if it were a shorter clip.
  if (!(matroska ? segmentIsWhole(file) : boxesAreWhole(file))) throw new HostFailure("incomplete");
  return new Input({ source: new BufferSource(bytes), formats: [MP4, QTFF, WEBM, MATROSKA] });
}

function segmentIsWhole(file: Reader): boolean {
  const at = file.text(0, 256).indexOf("\x18\x53\x80\x67") + 4;
  // The length is a number of up to 8 bytes, whose first set bit says how many. Live recorders write all ones.
  const width = Math.clz32(file.data[at] ?? 0) - 23;
  if (at < 4 || at + width > file.data.length) return false;
  const length = (file.uint(at, 1) & (0xff >> width)) * 256 ** (width - 1) + file.uint(at + 1, width - 1);
  return length >= 2 ** (7 * width) - 1 || at + width + length <= file.data.length;
}

function failure(error: unknown): HostFailure {
  return error instanceof HostFailure ? error : new HostFailure("damaged", (error as Error).message);
}

async function describe({ EncodedPacketSink }: Library, input: Input) {
  const [track] = await input.getVideoTracks();
  if (!track) throw new Error("it has no video track");
  const stamps: number[] = [];
  for await (const packet of new EncodedPacketSink(track).packets(undefined, undefined, { metadataOnly: true })) {
    // Trimming a clip without re-encoding leaves frames before zero, which are only decoded.
    if (packet.timestamp >= 0) stamps.push(packet.timestamp);
  }
  if (!stamps.length) throw new Error("it has no frames");
  return {
    track,
    stamps: stamps.sort((a, b) => a - b),
    width: await track.getCodedWidth(),
    height: await track.getCodedHeight(),
    orientation: exifOrientation(await track.getRotation(), await track.getFlip()),
  };
}

/** Matroska rounds times to milliseconds, so prefer a whole or NTSC rate that fits as well: 30, not 29.999. */
function rate(times: number[]): number {
  const [steps, span] = [times.length - 1, times.at(-1)];
  if (!span) return 1;
  const whole = Math.round(steps / span);
  return [whole, (whole * 1000) / 1001].find((rate) => Math.abs(steps / rate - span) <= 0.001) ?? steps / span;
}
