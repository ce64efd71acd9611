/** Video files through mediabunny, in Node and the browser. */
import type * as Mediabunny from "mediabunny";
import type { Input, VideoSample, VideoSampleSink, VideoSinkDecoderOptions } from "mediabunny";
import { type Bytes, type Clip, type ClipFile, type Decoded, HostFailure, type Planes } from "../host";
import { readBitstream } from "./bitstream";
import { exifOrientation, failAsDamaged } from "./decoding";
import { samplesOf } from "./planes";

/** The parts of mediabunny that are used, so that a bundle can leave out the rest. */
export type Library = Pick<
  typeof Mediabunny,
  "CustomSource" | "EncodedPacketSink" | "Input" | "VideoSampleSink" | "MATROSKA" | "MP4" | "QTFF" | "WEBM"
>;

const FREE = new TextEncoder().encode("free");

export async function readClip(library: Library, bytes: Bytes, file: ClipFile): Promise<Clip> {
  const input = open(library, bytes, file);
  try {
    const { track, stamps } = await timeline(library, input);
    const resolution = await track.getTimeResolution();
    // mediabunny reads a bitstream's own aspect only in an MP4.
    const stated = file.aspect_in_bitstream ? (await readBitstream(track, null)).aspect : undefined;
    const aspect = stated ?? (await track.getPixelAspectRatio());
    return {
      track: track.id,
      width: await track.getCodedWidth(),
      height: await track.getCodedHeight(),
      pixel_aspect: aspect.num && aspect.den ? [aspect.num, aspect.den] : [1, 1],
      orientation: exifOrientation(await track.getRotation(), await track.getFlip()),
      ticks: stamps.map((stamp) => Math.round(stamp * resolution)),
      time_base: [1, resolution],
    };
  } catch (error) {
    failAsDamaged(error);
  } finally {
    input.dispose();
  }
}

export async function* readFrames(
  library: Library,
  bytes: Bytes,
  file: ClipFile,
  indices: number[],
  options?: VideoSinkDecoderOptions,
): AsyncGenerator<Decoded | Planes> {
  const input = open(library, bytes, file);
  try {
    const { track, stamps, inStoredOrder } = await timeline(library, input);
    if (!(await track.canDecode())) {
      const codec = (await track.getCodec()) ?? `the codec ${await track.getInternalCodecId()}`;
      throw new HostFailure("unsupported", codec === "avc" ? "H.264" : codec.toUpperCase());
    }
    const packets = new library.EncodedPacketSink(track);
    const { colour, reorders } = await readBitstream(track, await packets.getFirstPacket());
    const sink = new library.VideoSampleSink(track, options);
    // A raw stream that was copied into a container has B-frames, and times that know nothing of them.
    const samples =
      reorders && inStoredOrder
        ? byCount(sink, indices)
        : sink.samplesAtTimestamps(indices.map((index) => stamps[index] as number));
    for await (const sample of samples) {
      if (!sample) {
        const first = await packets.getFirstPacket({ verifyKeyPackets: true });
        if (first?.type === "delta") throw new HostFailure("unsupported", "VIDEO THAT STARTS IN AN OPEN GOP");
        throw new Error("some of its frames cannot be decoded");
      }
      yield await samplesOf(sample, colour).finally(() => sample.close());
    }
  } catch (error) {
    failAsDamaged(error);
  } finally {
    input.dispose();
  }
}

async function* byCount(sink: VideoSampleSink, indices: number[]): AsyncGenerator<VideoSample | null> {
  const wanted = new Set(indices);
  let index = 0;
  for await (const sample of sink.samples()) {
    if (wanted.has(index++)) yield sample;
    else sample.close();
  }
  yield null;
}

function open({ Input, CustomSource, MP4, QTFF, WEBM, MATROSKA }: Library, bytes: Bytes, file: ClipFile): Input {
  const formats = { MP4: [MP4, QTFF], MATROSKA: [WEBM, MATROSKA] }[file.format];
  if (!formats) throw new HostFailure("unsupported", file.format);
  // mediabunny would apply a part of each edit list, so it finds free space where they are.
  function read(start: number, end: number): Bytes {
    const inside = file.edit_lists.filter((at) => at + FREE.length > start && at < end);
    const piece = inside.length > 0 ? new Uint8Array(bytes.subarray(start, end)) : bytes.subarray(start, end);
    for (const at of inside) for (const [n, letter] of FREE.entries()) piece[at - start + n] = letter;
    return piece;
  }
  return new Input({ source: new CustomSource({ getSize: () => bytes.length, read }), formats });
}

async function timeline({ EncodedPacketSink }: Library, input: Input) {
  const [track] = await input.getVideoTracks();
  if (!track) throw new Error("it has no video track");
  const stored: number[] = [];
  let start: number | undefined;
  for await (const packet of new EncodedPacketSink(track).packets(undefined, undefined, { metadataOnly: true })) {
    if (packet.type === "key") start ??= packet.timestamp;
    if (start !== undefined && packet.timestamp >= start) stored.push(packet.timestamp);
  }
  const stamps = [...stored].sort((a, b) => a - b);
  return { track, stamps, inStoredOrder: stamps.every((stamp, at) => stamp === stored[at]) };
}
