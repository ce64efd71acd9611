/** Video files in a browser, decoded by WebCodecs. */
import { BufferSource, EncodedPacketSink, Input, MATROSKA, MP4, QTFF, VideoSampleSink, WEBM } from "mediabunny";
import { HostFailure, type Pictures } from "../worker/host";
import { readClip, readFrames } from "../worker/media/clips";

const library = { BufferSource, EncodedPacketSink, Input, MATROSKA, MP4, QTFF, VideoSampleSink, WEBM };

export const probeVideo: Pictures["probeVideo"] = (bytes, format) => readClip(library, bytes, format);

export const frames: Pictures["frames"] = async function* (bytes, format, indices) {
  if (typeof VideoDecoder === "undefined") {
    throw new HostFailure(
      "unavailable",
      "this page has no WebCodecs; serve it over https or from localhost, or pass a list of frames",
    );
  }
  yield* readFrames(library, bytes, format, indices);
};
