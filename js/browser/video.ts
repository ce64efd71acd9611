/** Video files in a browser: mediabunny and WebCodecs. `py/inlaid/native/video.py` follows the same rules. */
import {
  BufferSource,
  EncodedPacketSink,
  Input,
  type InputVideoTrack,
  MATROSKA,
  MP4,
  QTFF,
  type VideoSample,
  VideoSampleSink,
  WEBM,
} from "mediabunny";
import { boxesAreWhole, Reader, recognise } from "../worker/containers";
import { upright } from "../worker/header";
import { type Bytes, type Clip, type Decoded, type Header, HostFailure } from "../worker/host";
import { AS_STORED, exifOrientation, readBack } from "./readback";

/** Containers that only CPython reads, so that the refusal can name them. */
const OTHERS = {
  AVI: "RIFF....AVI ",
  FLV: "FLV\x01",
  GIF: "GIF8[79]a",
  OGG: "OggS",
  MPEG: "\0\0\x01\xba|(G.{187}){3}",
};

export async function probeVideo(bytes: Bytes): Promise<Clip> {
  const input = open(bytes);
  try {
    const { track, stamps, ...frame } = await describe(input);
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

export async function* frames(bytes: Bytes, indices: number[]): AsyncGenerator<Decoded> {
  const input = open(bytes);
  try {
    const { track, stamps, orientation, ...size } = await describe(input);
    await checkDecoder(track);
    const colour = await track.getColorSpace();
    for await (const sample of new VideoSampleSink(track).samplesAtTimestamps(
      indices.map((i) => stamps[i] as number),
    )) {
      if (!sample) throw new Error("some of its frames cannot be decoded");
      yield { ...(await toRgb(sample, colour, size).finally(() => sample.close())), orientation };
    }
  } catch (error) {
    throw failure(error);
  } finally {
    input.dispose();
  }
}

function open(bytes: Bytes): Input {
  const file = new Reader(bytes);
  const start = file.text(0, 1024);
  const matroska = start.startsWith("\x1a\x45\xdf\xa3");
  if (!matroska && !/^....(ftyp|moov|mdat|wide|free)/s.test(start)) {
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

async function describe(input: Input) {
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

async function checkDecoder(track: InputVideoTrack): Promise<void> {
  if (typeof VideoDecoder === "undefined") {
    throw new HostFailure(
      "unavailable",
      "WebCodecs, which needs a page on https or localhost; or pass a list of frames",
    );
  }
  if (await track.canDecode()) return;
  const codec = await track.getCodec();
  throw new HostFailure("unsupported", codec === "avc" ? "H.264" : (codec?.toUpperCase() ?? "UNKNOWN CODEC"));
}

/**
 * Converts as FFmpeg does: by the clip's matrix, BT.601 if it names none, with no change of primaries or transfer.
 * Left alone, a browser guesses BT.709 and manages colour, so the frame's samples are first given new labels.
 */
async function toRgb(sample: VideoSample, colour: VideoColorSpaceInit, size: Header): Promise<Decoded> {
  const frame = sample.format ? await relabel(sample, colour) : sample.toVideoFrame();
  // A recording may change size part-way; the core has planned for one.
  const options = { ...AS_STORED, resizeWidth: size.width, resizeHeight: size.height };
  const bitmap = await createImageBitmap(frame, options).finally(() => frame.close());
  return readBack(bitmap).finally(() => bitmap.close());
}

async function relabel(sample: VideoSample, { matrix, fullRange }: VideoColorSpaceInit): Promise<VideoFrame> {
  const planes = new Uint8Array(sample.allocationSize());
  return new VideoFrame(planes, {
    layout: await sample.copyTo(planes),
    format: sample.format as VideoPixelFormat,
    codedWidth: sample.visibleRect.width,
    codedHeight: sample.visibleRect.height,
    timestamp: 0,
    colorSpace: {
      matrix: /RGB|BGR/.test(sample.format ?? "") ? "rgb" : (matrix ?? "smpte170m"),
      fullRange: fullRange ?? sample.colorSpace.fullRange,
      primaries: "bt709",
      transfer: "iec61966-2-1",
    },
  });
}

/** Matroska rounds times to milliseconds, so prefer a whole or NTSC rate that fits as well: 30, not 29.999. */
function rate(times: number[]): number {
  const [steps, span] = [times.length - 1, times.at(-1)];
  if (!span) return 1;
  const whole = Math.round(steps / span);
  return [whole, (whole * 1000) / 1001].find((rate) => Math.abs(steps / rate - span) <= 0.001) ?? steps / span;
}
