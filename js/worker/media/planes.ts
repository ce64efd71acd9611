/**
 * A video frame's samples as its decoder leaves them. The core turns them into RGB, because the platforms' own
 * conversions guess the matrix, manage colour and vary with the GPU.
 */
import type { VideoSample } from "mediabunny";
import { borrow, giveBack } from "../graphs/pool";
import type { Colour, Decoded, Planes } from "../host";
import { alphaIsAll } from "./decoding";

export async function samplesOf(sample: VideoSample, colour: Colour): Promise<Decoded | Planes> {
  const { width, height } = sample.visibleRect;
  const { format } = sample;
  if (!format || /RGB|BGR/.test(format)) {
    // A decoder may keep a layout to itself. Then only it can convert it.
    const data = borrow(width * height * 4);
    await sample.copyTo(data, format ? {} : { format: "RGBX" });
    const [alpha, blueFirst] = [!!format?.endsWith("A") && !alphaIsAll(255, data), format?.startsWith("BGR")];
    return { data, width, height, channels: 4, alpha, orientation: 1, blueFirst, free: () => giveBack(data) };
  }
  const [bits, paired] = [Number(/P(1\d)$/.exec(format)?.[1] ?? 8), format === "NV12"];
  const subsampling = [format.includes("444") ? 1 : 2, paired || format.includes("420") ? 2 : 1] as const;
  const [stride, rows] = [(width + (width % 2)) * Math.ceil(bits / 8), Math.ceil(height / subsampling[1])];
  const heights = paired ? [height, rows] : [height, rows, rows, ...(format.includes("A") ? [height] : [])];
  let lines = 0;
  const layout = heights.map((count) => {
    lines += count;
    return { offset: (lines - count) * stride, stride };
  });
  const data = borrow(lines * stride);
  await sample.copyTo(data, { layout });
  return { data, lines, stride, width, height, bits, subsampling, paired, colour, free: () => giveBack(data) };
}
