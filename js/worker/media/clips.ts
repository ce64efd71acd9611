/** Video files through mediabunny, in Node and the browser. */
import type * as Mediabunny from "mediabunny";
import type { Input, VideoSinkDecoderOptions } from "mediabunny";
import { type Bytes, type Clip, type Decoded, HostFailure } from "../host";
import { exifOrientation, failAsDamaged } from "./decoding";
import { toRgb } from "./yuv";

/** The parts of mediabunny that are used, so that a bundle can leave out the rest. */
export type Library = Pick<
  typeof Mediabunny,
  "BufferSource" | "EncodedPacketSink" | "Input" | "VideoSampleSink" | "MATROSKA" | "MP4" | "QTFF" | "WEBM"
>;

export async function readClip(library: Library, bytes: Bytes, format: string): Promise<Clip> {
  const input = open(library, bytes, format);
  try {
    const { track, stamps, ...frame } = await describe(library, input);
    // Whole ticks are subtracted, so that the times are the very numbers that CPython gets.
    const resolution = await track.getTimeResolution();
    const ticks = (stamp = 0) => Math.round(stamp * resolution);
    const times = stamps.map((stamp) => (ticks(stamp) - ticks(stamps[0])) / resolution);
    return { ...frame, times };
  } catch (error) {
    failAsDamaged(error);
  } finally {
    input.dispose();
  }
}

export async function* readFrames(
  library: Library,
  bytes: Bytes,
  format: string,
  indices: number[],
  options?: VideoSinkDecoderOptions,
): AsyncGenerator<Decoded> {
  const input = open(library, bytes, format);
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
    failAsDamaged(error);
  } finally {
    input.dispose();
  }
}

function open({ Input, BufferSource, MP4, QTFF, WEBM, MATROSKA }: Library, bytes: Bytes, format: string): Input {
  const formats = { MP4: [MP4, QTFF], MATROSKA: [WEBM, MATROSKA] }[format];
  if (!formats) throw new HostFailure("unsupported", format);
  return new Input({ source: new BufferSource(bytes), formats });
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
