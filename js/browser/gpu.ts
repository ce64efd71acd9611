/** What the browser's WebGPU can do, and what ONNX Runtime is kept from using. */

import type { Device } from "../worker/system";

export async function describeGpu(): Promise<Device> {
  const request = () => navigator.gpu?.requestAdapter({ powerPreference: "high-performance" }).catch(() => null);
  // A browser that has just started gives null the first time, though it has a GPU.
  const adapter = (await request()) ?? (await request());
  return {
    name: "webgpu",
    half: !!adapter?.features.has("shader-f16"),
    problem: adapter ? null : navigator.gpu ? "the browser offers no adapter" : "the browser has no WebGPU",
    emulated: !!adapter?.info?.isFallbackAdapter,
    queues: true,
    largest_tensor: adapter?.limits.maxStorageBufferBindingSize,
    // No browser tells a GPU's memory. Most share the machine's, which Chromium gives roughly, in GiB.
    memory: ((navigator as { deviceMemory?: number }).deviceMemory ?? 8) * 2 ** 30,
  };
}

let opened: GPUDevice | undefined;

/** Catches the GPU's errors from now until the result is called. That resolves once the GPU has had its say. */
export function catchErrors(): () => Promise<string | undefined> {
  const device = opened;
  device?.pushErrorScope("validation");
  return async () => (await device?.popErrorScope())?.message;
}

/**
 * ONNX Runtime's attention is wrong on an adapter with four lanes to a subgroup, and right without subgroups.
 * It cannot run on a device that we open, so its own request is amended. Nothing else shares this worker.
 */
export function amendDeviceRequests(): void {
  const adapters = globalThis.GPUAdapter?.prototype;
  if (!adapters) return;
  const { requestDevice } = adapters;
  adapters.requestDevice = async function (request = {}) {
    const narrow = (this.info?.subgroupMinSize ?? 0) < 8;
    const features = [...(request.requiredFeatures ?? [])].filter((name) => !(narrow && name.includes("subgroup")));
    opened = await requestDevice.call(this, { ...request, requiredFeatures: features });
    return opened;
  };
}
