/** Node's worker. */

import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { availableParallelism, totalmem } from "node:os";
import { setImmediate } from "node:timers/promises";
import { parentPort, Worker, workerData } from "node:worker_threads";
import { loadWasm } from "../worker/graphs/wasm";
import { serve } from "../worker/serve";
import { type Runtime, type System, WASM } from "../worker/system";
import { disk, downloads } from "./disk";
import { loadThrough } from "./exit";
import { pictures } from "./pictures";

/** onnxruntime-node is optional, because its install can fail. This is the library, or why it is not there. */
const native = loadThrough(workerData, async () => (await import("onnxruntime-node")).default as Runtime).catch(
  (error) => `onnxruntime-node could not be loaded (${error.code ?? error.message})`,
);

const cores = Math.min(availableParallelism(), 4);

const system: System = {
  post: (message, transfer) => parentPort?.postMessage(message, transfer as ArrayBuffer[]),
  pause: () => setImmediate(),
  asset: async (url) => new Response((await readFile(new URL(url))) as BodyInit),
  pictures,
  digest: async (data) => createHash("sha256").update(data).digest("hex"),
  downloads,
  disk,

  pixelWorkers: cores,

  spawnPixelWorker(onMessage, onDeath) {
    const worker = new Worker(new URL(import.meta.url), { name: "inlaid pixels", workerData });
    worker.on("message", onMessage);
    worker.on("error", (error) => onDeath(error.message));
    return { post: (message, transfer) => worker.postMessage(message, transfer), stop: () => worker.terminate() };
  },

  // An unread message counts against no thread's heap, so the buffer passes Python's without a garbage collection.
  wrap(buffer) {
    const { port1, port2 } = new MessageChannel();
    port1.postMessage(buffer, [buffer]);
    port1.close();
    return port2;
  },

  async devices() {
    const ort = await native;
    const memory = Math.min(totalmem(), process.constrainedMemory() || Infinity); // a container may have less
    const common = { half: false, problem: typeof ort === "string" ? ort : null, memory };
    return [{ name: "cpu", emulated: false, ...common }, { name: "webgpu", emulated: null, ...common }, WASM];
  },

  async runtime(device, assets) {
    const ort = await native;
    if (typeof ort !== "string" && device !== "wasm") return { ort, provider: device ?? "cpu", native: true };
    return { ort: await loadWasm(false, assets, system.asset, device ? cores : 1), provider: "wasm" };
  },
};

parentPort?.on("message", serve(system));
