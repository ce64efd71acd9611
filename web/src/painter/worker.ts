/** Decoding and scaling a photo, or unpacking megapixels of levels, would stall the page. It happens here. */

const PREVIEW_SIDE = 1024;

export type Work = { file: Blob } | { levels: Uint8Array; width: number; height: number };

async function preview(file: Blob): Promise<Blob> {
  const photo = await createImageBitmap(file);
  const scale = Math.min(1, PREVIEW_SIDE / Math.max(photo.width, photo.height));
  const canvas = new OffscreenCanvas(Math.ceil(photo.width * scale), Math.ceil(photo.height * scale));
  const context = canvas.getContext("2d") as OffscreenCanvasRenderingContext2D;
  context.fillStyle = "white"; // as the model sees transparency
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = "high";
  context.drawImage(photo, 0, 0, canvas.width, canvas.height);
  photo.close();
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
}

function bitmap(levels: Uint8Array, width: number, height: number): Promise<ImageBitmap> {
  const rgba = new Uint8ClampedArray(width * height * 4).fill(255);
  for (let pixel = 0; pixel < width * height; pixel++) {
    for (let channel = 0; channel < 3; channel++) rgba[4 * pixel + channel] = levels[3 * pixel + channel] as number;
  }
  return createImageBitmap(new ImageData(rgba, width, height));
}

// One at a time, so that a dozen dropped photos are not all in memory together.
let last = Promise.resolve();

self.onmessage = ({ data: work, ports: [port] }: MessageEvent<Work>) => {
  last = last.then(async () => {
    const painting = "file" in work ? preview(work.file) : bitmap(work.levels, work.width, work.height);
    const result = await painting.catch(() => undefined);
    port?.postMessage(result, result instanceof ImageBitmap ? [result] : []);
  });
};
