/** The main thread's side. The work is in a worker here too, because ONNX Runtime blocks the thread that runs it. */

import { existsSync, openAsBlob, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join, sep } from "node:path";
import { pathToFileURL } from "node:url";
import { runInThisContext } from "node:vm";
import { type MessagePort, receiveMessageOnPort, Worker } from "node:worker_threads";
import type { Platform } from "../api/protocol";
import { close, createGate } from "./exit";

// Not a literal `new URL`, which a server's bundler would try to follow.
const asset = (name: string) => new URL(`assets/${name}`, String(import.meta.url));

/** The token that `hf auth login` stores. */
function storedToken(): string | undefined {
  const { HF_TOKEN_PATH, HF_HOME, XDG_CACHE_HOME } = process.env;
  const path =
    HF_TOKEN_PATH || join(HF_HOME || join(XDG_CACHE_HOME || join(homedir(), ".cache"), "huggingface"), "token");
  try {
    return readFileSync(path, "utf8").trim() || undefined;
  } catch {
    return undefined;
  }
}

export const platform: Platform = {
  base: () => pathToFileURL(process.cwd() + sep).href,

  assets: () => ({
    interpreter: asset("python.wasm").href,
    libraries: asset("python-libraries.bin").href,
    core: asset("python-core.bin").href,
    ortScript: asset("node-ort.mjs").href,
    ortWasm: asset("ort.wasm").href,
    gpuScript: asset("ort-gpu.js").href,
    gpuWasm: asset("ort-gpu.bin").href,
  }),

  spawn(onMessage, onDeath) {
    // Under Jest, the global `process` is a copy, which neither reaches native code nor hears of the exit.
    const process: NodeJS.Process = runInThisContext("process");
    // ONNX Runtime would otherwise report its use to its makers. Only this thread can set what native code reads.
    process.env.ORT_DISABLE_TELEMETRY ??= "1";
    const gate = createGate();
    const atExit = () => close(gate);
    // The program's own flags, such as --input-type or a loader, are not meant for the worker.
    const worker = new Worker(asset("node-worker.js"), { execArgv: [], name: "inlaid", workerData: gate });
    process.once("exit", atExit);
    worker.on("exit", () => process.off("exit", atExit));
    worker.on("message", onMessage);
    worker.on("error", (error) => onDeath(error.message));
    worker.on("exit", (status) => onDeath(`it exited with status ${status}`));
    return {
      post: (message, transfer) => worker.postMessage(message, transfer),
      busy: (waiting) => (waiting ? worker.ref() : worker.unref()),
      release: () => false, // native libraries do not take well to being unloaded, and the next load starts at once
    };
  },

  unwrap(parcel) {
    const port = parcel as unknown as MessagePort;
    const buffer = receiveMessageOnPort(port)?.message;
    port.close();
    return buffer;
  },

  locate(name, mayBeId) {
    if (/^(https?|file):\/\//i.test(name)) return new URL(name);
    return mayBeId && !existsSync(name) ? undefined : pathToFileURL(name);
  },

  async read(url, signal) {
    if (url.protocol === "file:") return (await openAsBlob(url)) as Blob;
    const response = await fetch(url, { signal });
    if (!response.ok) throw new Error(`${url} answered ${response.status}`);
    return response.blob();
  },

  environment: (name) => process.env[name] || (name === "HF_TOKEN" ? storedToken() : undefined),

  async png(picture) {
    const {
      dims: [height = 0, width = 0],
      data,
    } = picture as Exclude<typeof picture, ImageBitmap>;
    const { default: sharp } = await import("sharp");
    return new Blob([
      (await sharp(data, { raw: { width, height, channels: 4 } })
        .png()
        .toBuffer()) as BlobPart,
    ]);
  },

  base64: async (file) => Buffer.from(await file.arrayBuffer()).toString("base64"),
};
