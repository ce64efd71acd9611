/** Decoding and scaling a photo, or unpacking megapixels of levels, would stall the page. It happens here. */

import { takeExif, withExif } from "./exif";

const PREVIEW_SIDE = 1024;
const THUMBNAIL_SIDE = 360;

export type Work = { file: Blob } | { levels: Uint8Array; width: number; height: number };
export type Bitmaps = [whole: ImageBitmap, thumbnail: ImageBitmap];

function shrunk(picture: ImageBitmap, side: number): OffscreenCanvas {
  const scale = Math.min(1, side / Math.max(picture.width, picture.height));
  const canvas = new OffscreenCanvas(Math.ceil(picture.width * scale), Math.ceil(picture.height * scale));
  const context = canvas.getContext("2d") as OffscreenCanvasRenderingContext2D;
  context.fillStyle = "white"; // as the model sees transparency
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = "high";
  context.drawImage(picture, 0, 0, canvas.width, canvas.height);
  return canvas;
}

/** Chromium ignores a WebP's orientation, which the model obeys. Every browser obeys a JPEG's, so it is moved to one. */
async function preview(file: Blob): Promise<Blob> {
  const [plain, exif] = await takeExif(file);
  const small = await smallJpeg(plain);
  return exif ? smallJpeg(withExif(small, exif)) : small;
}

async function smallJpeg(file: Blob): Promise<Blob> {
  const photo = await createImageBitmap(file);
  const canvas = shrunk(photo, PREVIEW_SIDE);
  photo.close();
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
}

async function bitmaps(levels: Uint8Array, width: number, height: number): Promise<Bitmaps> {
  const rgba = new Uint8ClampedArray(width * height * 4).fill(255);
  for (let pixel = 0; pixel < width * height; pixel++) {
    for (let channel = 0; channel < 3; channel++) rgba[4 * pixel + channel] = levels[3 * pixel + channel] as number;
  }
  const whole = await createImageBitmap(new ImageData(rgba, width, height));
  return [whole, shrunk(whole, THUMBNAIL_SIDE).transferToImageBitmap()];
}

// One at a time, so that a dozen dropped photos are not all in memory together.
let last = Promise.resolve();

self.onmessage = ({ data: work, ports: [port] }: MessageEvent<Work>) => {
  last = last.then(async () => {
    const painting = "file" in work ? preview(work.file) : bitmaps(work.levels, work.width, work.height);
    const result = await painting.catch(() => undefined);
    port?.postMessage(result, Array.isArray(result) ? result : []);
  });
};
