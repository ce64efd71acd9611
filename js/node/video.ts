/** Video files in Node, decoded by @mediabunny/server. That carries FFmpeg, so only those who need it install it. */

import { HostFailure, type Pictures } from "../worker/host";
import { type Library, readClip, readFrames } from "../worker/media/clips";

export const probeVideo: Pictures["probeVideo"] = async (bytes, file) => readClip(await load(), bytes, file);

export const frames: Pictures["frames"] = async function* (bytes, file, indices) {
  // Looking for a hardware decoder writes a line to stderr for each kind that is missing.
  yield* readFrames(await load(), bytes, file, indices, { hardwareAcceleration: "prefer-software" });
};

async function load(): Promise<Library> {
  // The decoders register with the installed mediabunny, so bundlers must not see these names and copy it.
  const installed = (name: string) => import(/* webpackIgnore: true */ /* @vite-ignore */ name);
  try {
    (await installed("@mediabunny/server")).registerMediabunnyServer();
    return await installed("mediabunny");
  } catch {
    throw new HostFailure("unavailable", "video needs a decoder; run npm install mediabunny @mediabunny/server");
  }
}
