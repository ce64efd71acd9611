/** The page's side of the painting worker. Each call gives `undefined` for what the browser cannot draw. */

import type { Tensor } from "inlaid";
import type { Bitmaps, Work } from "./worker";

let worker: Worker | undefined;
let failed = false;

export function preview(file: Blob): Promise<Blob | undefined> {
  return paint({ file });
}

/** Takes the tensor's data away. */
export function bitmaps({ dims, data }: Tensor<"uint8">): Promise<Bitmaps | undefined> {
  const [height = 0, width = 0] = dims;
  return paint({ levels: data, width, height }, data.buffer as ArrayBuffer);
}

async function paint<T>(work: Work, ...moved: Transferable[]): Promise<T | undefined> {
  if (failed) return undefined;
  worker ??= new Worker("painter.js", { type: "module", name: "painter" });
  const { port1, port2 } = new MessageChannel();
  worker.postMessage(work, [port2, ...moved]);
  return new Promise((resolve) => {
    // The chat works without previews, so a worker that cannot start must not keep it waiting.
    const fail = () => {
      failed = true;
      resolve(undefined);
    };
    worker?.addEventListener("error", fail);
    port1.onmessage = ({ data }) => {
      worker?.removeEventListener("error", fail);
      port1.close();
      resolve(data);
    };
  });
}
