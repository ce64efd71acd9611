/** Video files in a browser, decoded by WebCodecs. */
import { CustomSource, EncodedPacketSink, Input, MATROSKA, MP4, QTFF, VideoSampleSink, WEBM } from "mediabunny";
import { HostFailure, type Pictures } from "../worker/host";
import { readClip, readFrames } from "../worker/media/clips";

const library = { CustomSource, EncodedPacketSink, Input, MATROSKA, MP4, QTFF, VideoSampleSink, WEBM };

export const probeVideo: Pictures["probeVideo"] = (bytes, file) => readClip(library, bytes, file);

export const frames: Pictures["frames"] = async function* (bytes, file, indices) {
  if (typeof VideoDecoder === "undefined") {
    throw new HostFailure(
      "unavailable",
      "this page has no WebCodecs; serve it over https or from localhost, or pass a list of frames",
    );
  }
  yield* readFrames(library, bytes, file, indices);
};
