/** The browser's worker. */

import { loadWasm, wasmBinary } from "../worker/graphs/wasm";
import { serve } from "../worker/serve";
import { type System, WASM } from "../worker/system";
import { digest } from "./digest";
import { downloads } from "./downloads";
import { amendDeviceRequests, catchErrors, describeGpu } from "./gpu";
import { fromBitmap, pictures } from "./pictures";

// Threads need shared memory. Past four, half of the logical cores are usually the slow or the shared ones.
const cores = navigator.hardwareConcurrency;
const threads = crossOriginIsolated ? Math.min(cores, Math.max(4, cores >> 1), 8) : 1;

/** For the whole of one of the package's files. To watch for silences instead would cost WebAssembly its code cache. */
const ASSET_MS = 600_000;

const system: System = {
  post: (message, transfer) => postMessage(message, { transfer }),

  // A timer would be slowed to once a second in a hidden tab.
  pause: () =>
    new Promise((resolve) => {
      const { port1, port2 } = new MessageChannel();
      port1.onmessage = () => resolve(port1.close());
      port2.postMessage(null);
    }),

  asset: (url) =>
    fetch(url, { signal: AbortSignal.timeout(ASSET_MS) }).catch((cause) => {
      throw new Error(`${url} could not be fetched (${cause})`);
    }),

  pictures,
  fromBitmap,
  downloads,
  digest,

  pixelWorkers: Math.min(cores, 4),

  spawnPixelWorker(onMessage, onDeath) {
    const worker = new Worker(location.href, { type: "module", name: "inlaid pixels" });
    worker.onmessage = ({ data }) => onMessage(data);
    worker.onerror = (event) => {
      event.preventDefault(); // or it would be reported as this worker's own
      onDeath(event.message ?? `${location.href} could not be loaded`);
    };
    return { post: (message, transfer) => worker.postMessage(message, transfer), stop: () => worker.terminate() };
  },

  wrap: (buffer) => buffer, // through a port, Chromium would copy it
  pixelWorkerBinary: (assets) => wasmBinary(assets.ortWasm, system.asset),

  devices: async () => [await describeGpu(), WASM],

  async runtime(device, assets) {
    const gpu = device === "webgpu";
    const ort = await loadWasm(gpu, assets, system.asset, device ? threads : 1);
    return gpu ? { ort, provider: "webgpu", catchErrors } : { ort, provider: "wasm" };
  },
};

amendDeviceRequests();
const handle = serve(system);
addEventListener("message", ({ data }) => handle(data));
