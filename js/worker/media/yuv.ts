/**
 * A video frame's samples as RGB, the way PyAV gives them: by the clip's matrix, BT.601 if it names none, with its
 * primaries and transfer left alone. The platforms' own conversions guess BT.709, manage colour and vary with the GPU.
 */
import type { VideoSample } from "mediabunny";
import type { Size } from "../host";

/** The shares of red and blue in luma. */
const BT601 = [0.299, 0.114] as const;
const MATRICES: Record<string, readonly [number, number]> = { bt709: [0.2126, 0.0722], "bt2020-ncl": [0.2627, 0.0593] };

/** A recording may change size part-way and the core has planned for one, so the frame is sampled at `size`. */
export async function toRgb(sample: VideoSample, colour: VideoColorSpaceInit, size: Size): Promise<Uint8Array> {
  const { format, bytes, layout } = await planes(sample);
  const { width, height } = sample.visibleRect;
  const extraBits = Number(/P(1\d)$/.exec(format)?.[1] ?? 8) - 8;
  const samples = extraBits ? new Uint16Array(bytes.buffer) : bytes;

  /** Where a component's samples lie: at a row's start plus a column's offset. */
  const component = (plane: number, first: number, step: number, shiftX = 0, shiftY = 0) => {
    const { offset, stride } = layout[plane] as PlaneLayout;
    const row = (y: number) => (offset + (((y * height) / size.height) >> shiftY) * stride) / samples.BYTES_PER_ELEMENT;
    const column = (x: number) => first + (((x * width) / size.width) >> shiftX) * step;
    return { row, columns: Int32Array.from({ length: size.width }, (_, x) => column(x)) };
  };
  const isPacked = /RGB|BGR/.test(format);
  const isRgb = isPacked || colour.matrix === "rgb";
  /** Red, green and blue, or else luma and the two chromas. */
  const components = () => {
    if (isPacked)
      return [component(0, format.indexOf("R"), 4), component(0, 1, 4), component(0, format.indexOf("B"), 4)] as const;
    if (format === "NV12") return [component(0, 0, 1), component(1, 0, 2, 1, 1), component(1, 1, 2, 1, 1)] as const;
    if (isRgb) return [component(2, 0, 1), component(0, 0, 1), component(1, 0, 1)] as const; // stored as G, B, R
    const [halfX, halfY] = [Number(!format.includes("444")), Number(format.includes("420"))];
    return [component(0, 0, 1), component(1, 0, 1, halfX, halfY), component(2, 0, 1, halfX, halfY)] as const;
  };
  const [a, b, c] = components();

  const [red, blue] = MATRICES[colour.matrix ?? ""] ?? BT601;
  const [black, lumaSpan, chromaSpan] =
    (colour.fullRange ?? sample.colorSpace.fullRange) ? [0, 255, 255] : [16, 219, 224];
  const [lumaGain, chromaGain] = [255 / (lumaSpan << extraBits), 510 / (chromaSpan << extraBits)];
  const [toRed, toBlue] = [(1 - red) * chromaGain, (1 - blue) * chromaGain];
  const [greenPerRed, greenPerBlue] = [red / (1 - red - blue), blue / (1 - red - blue)];
  const rgbGain = 255 / ((256 << extraBits) - 1);

  const rgb = new Uint8ClampedArray(size.width * size.height * 3);
  for (let y = 0, at = 0; y < size.height; y++) {
    const [rowA, rowB, rowC] = [a.row(y), b.row(y), c.row(y)];
    for (let x = 0; x < size.width; x++) {
      const first = samples[rowA + (a.columns[x] as number)] as number;
      const second = samples[rowB + (b.columns[x] as number)] as number;
      const third = samples[rowC + (c.columns[x] as number)] as number;
      const luma = (first - (black << extraBits)) * lumaGain;
      const moreBlue = (second - (128 << extraBits)) * toBlue;
      const moreRed = (third - (128 << extraBits)) * toRed;
      rgb[at++] = isRgb ? first * rgbGain : luma + moreRed;
      rgb[at++] = isRgb ? second * rgbGain : luma - moreRed * greenPerRed - moreBlue * greenPerBlue;
      rgb[at++] = isRgb ? third * rgbGain : luma + moreBlue;
    }
  }
  return new Uint8Array(rgb.buffer);
}

async function planes(sample: VideoSample) {
  if (sample.format) {
    const bytes = new Uint8Array(sample.allocationSize());
    return { format: sample.format, bytes, layout: await sample.copyTo(bytes) };
  }
  // A decoder may keep a layout to itself. Then only it can convert it.
  const bytes = new Uint8Array(sample.visibleRect.width * sample.visibleRect.height * 4);
  return { format: "RGBX", bytes, layout: await sample.copyTo(bytes, { format: "RGBX" }) };
}
