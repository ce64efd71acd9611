/** ONNX Runtime's two WebAssembly builds. Each loads when it is first needed. */

import type { Assets } from "../../api/protocol";
import { HostFailure } from "../host";
import type { Runtime, System } from "../system";

const loaded = new Map<boolean, Promise<Runtime>>();
const binaries = new Map<string, Promise<Blob>>();

function misshipped(url: string, cause: unknown): HostFailure {
  return new HostFailure("asset", `${url} is not the file that Inlaid shipped (${cause}). Check that it is served`);
}

export const keepBinary = (url: string, binary: Blob) => binaries.set(url, Promise.resolve(binary));

/** A build's WebAssembly, fetched and checked once. The GPU's is gzipped, to stay below the size that hosts allow. */
export function wasmBinary(url: string, asset: System["asset"], gzipped = false): Promise<Blob> {
  async function read(): Promise<Blob> {
    const response = await asset(url);
    if (!response.ok) throw new Error(`status ${response.status}`);
    const body = gzipped ? response.body?.pipeThrough(new DecompressionStream("gzip")) : response.body;
    const data = await new Response(body).arrayBuffer();
    if (!isWhole(new Uint8Array(data))) throw new Error("it is not a whole WebAssembly module");
    return new Blob([data]);
  }
  const binary =
    binaries.get(url) ??
    read().catch((cause) => {
      binaries.delete(url);
      throw misshipped(url, cause);
    });
  binaries.set(url, binary);
  return binary;
}

export function loadWasm(gpu: boolean, assets: Assets, asset: System["asset"], threads: number): Promise<Runtime> {
  const [script, binary] = gpu ? [assets.gpuScript, assets.gpuWasm] : [assets.ortScript, assets.ortWasm];

  async function load(): Promise<Runtime> {
    const [ort, file] = await Promise.all([
      gpu ? import("onnxruntime-web/webgpu") : import("onnxruntime-web/wasm"),
      wasmBinary(binary, asset, gpu),
      import(/* @vite-ignore */ script).catch((cause) => Promise.reject(misshipped(script, cause))),
    ]);
    ort.env.logLevel = "fatal"; // failures are thrown
    Object.assign(ort.env.wasm, {
      wasmPaths: { mjs: script, wasm: binary },
      wasmBinary: await file.arrayBuffer(),
      numThreads: gpu ? 1 : threads,
    });
    return ort;
  }
  const runtime = loaded.get(gpu) ?? load();
  loaded.set(gpu, runtime);
  runtime.catch(() => loaded.delete(gpu));
  return runtime;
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
