/** The page's side of the painting worker. Each call gives `undefined` for what the browser cannot draw. */

import type { Tensor } from "inlaid";
import type { Work } from "./worker";

let worker: Worker | undefined;

export function preview(file: Blob): Promise<Blob | undefined> {
  return paint({ file });
}

/** Takes the tensor's data away. */
export function bitmap({ dims, data }: Tensor<"uint8">): Promise<ImageBitmap | undefined> {
  const [height = 0, width = 0] = dims;
  return paint({ levels: data, width, height }, data.buffer as ArrayBuffer);
}

function paint<T>(work: Work, ...moved: Transferable[]): Promise<T> {
  worker ??= new Worker("painter.js", { type: "module", name: "painter" });
  const { port1, port2 } = new MessageChannel();
  worker.postMessage(work, [port2, ...moved]);
  return new Promise((resolve) => {
    port1.onmessage = ({ data }) => {
      port1.close();
      resolve(data);
    };
  });
}
