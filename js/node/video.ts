/** Video files in Node, which has no decoder of its own. */
import { HostFailure, type Pictures } from "../worker/host";

function unavailable(): never {
  throw new HostFailure("unavailable", "a video decoder, which Node lacks: pass the clip as a list of frames");
}

export const probeVideo: Pictures["probeVideo"] = async () => unavailable();
export const frames: Pictures["frames"] = unavailable;
