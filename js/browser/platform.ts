/** The page's side. Each asset is named by a literal `new URL`, which is what bundlers look for. */

import type { Platform } from "../api/protocol";

/** Next.js puts an object of its own in the place of such a URL, with a relative `href` and no origin. */
const absolute = ({ href }: URL) => new URL(href, platform.base());

export const platform: Platform = {
  base: () => globalThis.document?.baseURI ?? location.href,

  // Without `?no-inline`, Vite would turn a small file into a `data:` URL, which a strict CSP forbids.
  assets: () => ({
    interpreter: absolute(new URL("./assets/python.wasm", import.meta.url)).href,
    libraries: absolute(new URL("./assets/python-libraries.bin", import.meta.url)).href,
    core: absolute(new URL("./assets/python-core.bin?no-inline", import.meta.url)).href,
    ortScript: absolute(new URL("./assets/ort.js?no-inline", import.meta.url)).href,
    ortWasm: absolute(new URL("./assets/ort.wasm", import.meta.url)).href,
    gpuScript: absolute(new URL("./assets/ort-gpu.js?no-inline", import.meta.url)).href,
    gpuWasm: absolute(new URL("./assets/ort-gpu.bin", import.meta.url)).href,
  }),

  spawn(onMessage, onDeath) {
    // In a variable, so that bundlers copy the worker as it is and do not build it again.
    const url = absolute(new URL("./assets/worker.js?no-inline", import.meta.url));
    let worker: Worker | undefined;
    try {
      // A worker must come from the page's origin, but may import its code from the origin that serves the app's scripts.
      const importer = new Blob([`import ${JSON.stringify(url)}`], { type: "text/javascript" });
      worker = new Worker(url.origin === location.origin ? url : URL.createObjectURL(importer), {
        type: "module",
        name: "inlaid",
      });
      worker.onmessage = ({ data }) => onMessage(data);
      worker.onerror = ({ message }) => onDeath(message ? `${message} in ${url}` : `${url} could not be loaded`);
    } catch (error) {
      setTimeout(onDeath, 0, `${url} could not be started (${error})`);
    }
    return {
      post: (message, transfer = []) => worker?.postMessage(message, transfer),
      busy() {},
      release() {
        worker?.terminate(); // the only way to give WebAssembly's memory back
        return true;
      },
    };
  },

  unwrap: (parcel) => parcel as ArrayBuffer,

  locate: (name, mayBeId) => (mayBeId ? undefined : new URL(name, platform.base())),

  async read(url, signal) {
    const response = await fetch(url, { signal });
    if (!response.ok) throw new Error(`${url} answered ${response.status}`);
    return response.blob();
  },

  environment: () => undefined,

  async png(picture) {
    const isPixels = "dims" in picture;
    const [height = 0, width = 0] = isPixels ? picture.dims : [picture.height, picture.width];
    const context = new OffscreenCanvas(width, height).getContext("2d") as OffscreenCanvasRenderingContext2D;
    if (isPixels) context.putImageData(new ImageData(new Uint8ClampedArray(picture.data), width, height), 0, 0);
    else context.drawImage(picture, 0, 0);
    return context.canvas.convertToBlob();
  },

  base64: (file) =>
    new Promise((resolve, reject) => {
      const reader = new FileReader();
      reader.onload = () => resolve((reader.result as string).replace(/^.*?base64,/, ""));
      reader.onerror = () => reject(reader.error);
      reader.readAsDataURL(file);
    }),
};
