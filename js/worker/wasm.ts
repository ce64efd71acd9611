/** ONNX Runtime's two WebAssembly builds. Each loads when it is first needed. */

import type { Assets } from "../api/protocol";
import { HostFailure } from "./host";
import type { Runtime, System } from "./system";

const loaded = new Map<boolean, Promise<Runtime>>();

export function loadWasm(gpu: boolean, assets: Assets, asset: System["asset"], threads: number): Promise<Runtime> {
  const [script, binary] = gpu ? [assets.gpuScript, assets.gpuWasm] : [assets.ortScript, assets.ortWasm];

  async function read(url: string): Promise<ArrayBuffer> {
    const response = await asset(url);
    if (!response.ok) throw new Error(`status ${response.status}`);
    // The GPU build is gzipped, to stay below the size that static hosts allow.
    const body = gpu ? response.body?.pipeThrough(new DecompressionStream("gzip")) : response.body;
    const data = await new Response(body).arrayBuffer();
    if (!isWhole(new Uint8Array(data))) throw new Error("it is not a whole WebAssembly module");
    return data;
  }
  const named = <T>(url: string, loading: Promise<T>) =>
    loading.catch((cause) => {
      loaded.delete(gpu);
      throw new HostFailure("asset", `${url} is not the file that Inlaid shipped (${cause}). Check that it is served`);
    });

  async function load(): Promise<Runtime> {
    const [ort, wasmBinary] = await Promise.all([
      gpu ? import("onnxruntime-web/webgpu") : import("onnxruntime-web/wasm"),
      named(binary, read(binary)),
      named(script, import(/* @vite-ignore */ script)),
    ]);
    ort.env.logLevel = "fatal"; // failures are thrown
    Object.assign(ort.env.wasm, {
      wasmPaths: { mjs: script, wasm: binary },
      wasmBinary,
      numThreads: gpu ? 1 : threads,
    });
    return ort;
  }
  if (!loaded.has(gpu)) loaded.set(gpu, load());
  return loaded.get(gpu) as Promise<Runtime>;
}

/** Whether the bytes start as a module does and end where a section does, which is far cheaper than compiling them. */
function isWhole(bytes: Uint8Array): boolean {
  let at = 8;
  while (at < bytes.length) {
    let size = 0;
    for (let scale = 1, more = true; more; scale *= 128) {
      const byte = bytes[++at] ?? 0;
      [size, more] = [size + (byte & 127) * scale, byte > 127];
    }
    at += 1 + size;
  }
  return at === bytes.length && bytes.subarray(0, 4).join() === "0,97,115,109";
}
