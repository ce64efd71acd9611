/** ONNX Runtime's sessions, on any of its builds. */

import type * as Ort from "onnxruntime-common";
import type { Assets } from "../../api/protocol";
import type { Tensor } from "../../api/tensor";
import { HostFailure } from "../host";
import { Queues } from "../queue";
import type { Backend, Runtime, Stored, System } from "../system";

export interface Session {
  ort: Runtime;
  session: Ort.InferenceSession;
  catchErrors?: Backend["catchErrors"];
}

export type Feeds = Record<string, Tensor | Ort.Tensor>;

/** The WebAssembly builds can do one thing at a time. */
const turns = new Queues<Runtime>();

export async function inTurn<T>(ort: Runtime, task: () => Promise<T>): Promise<T> {
  try {
    return await turns.run(ort, task);
  } catch (error) {
    // A failed allocation in WebAssembly is thrown as a bare address.
    throw new HostFailure("runtime", typeof error === "number" ? "it ran out of memory" : (error as Error).message);
  }
}

/** `inTurn`, with a verdict that rejects if the GPU later finds fault with the task's commands. */
export function watched<T>(
  { ort, catchErrors }: Omit<Session, "session">,
  task: () => Promise<T>,
): Promise<[T, verdict?: Promise<void>]> {
  return inTurn(ort, async () => {
    const caught = catchErrors?.();
    let verdict: Promise<void> | undefined;
    const result = await task().finally(() => {
      verdict = caught?.().then((error) => (error ? Promise.reject(new HostFailure("runtime", error)) : undefined));
      verdict?.catch(() => {}); // It is raised for whoever reads what depends on the task.
    });
    return [result, verdict];
  });
}

export function forRuntime(ort: Runtime, feeds: Feeds): Record<string, Ort.Tensor> {
  const convert = (tensor: Feeds[string]) =>
    "location" in tensor ? tensor : new ort.Tensor(tensor.type, tensor.data as never, tensor.dims);
  return Object.fromEntries(Object.entries(feeds).map(([name, tensor]) => [name, convert(tensor)]));
}

/** A WebAssembly build is compiled for its first session, even for one that it then refuses. */
export async function warmUp(system: System, assets: Assets, device: string | null): Promise<void> {
  const { ort, provider, native } = await system.runtime(device, assets);
  const options = { executionProviders: [provider], logSeverityLevel: 4 as const };
  if (!native) await inTurn(ort, () => ort.InferenceSession.create(new Uint8Array(1), options)).catch(() => {});
}

/** `model` is a model's file, or the bytes of one of the core's own small graphs. */
export async function createSession(
  system: System,
  assets: Assets,
  model: Stored | Uint8Array,
  data: Record<string, Stored>,
  device: string | null,
): Promise<Session> {
  const { ort, provider, native, catchErrors } = await system.runtime(device, assets);
  const small = model instanceof Uint8Array;
  const bytes = async ({ blob }: Stored) => new Uint8Array(await blob.arrayBuffer());
  const options: Ort.InferenceSession.SessionOptions = {
    // ONNX Runtime's own validation waits for the GPU at the end of every run.
    executionProviders: [catchErrors ? { name: "webgpu", validationMode: "wgpuOnly" } : provider],
    logSeverityLevel: 4,
    enableMemPattern: false, // it would remember a plan for every shape that it meets
    enableCpuMemArena: true,
  };
  // onnxruntime-node aborts the process when it is asked to read a GPU's buffer, so its outputs all come back.
  if (provider === "webgpu" && !native) options.preferredOutputLocation = "gpu-buffer";
  if (native) {
    options.extra = { session: { force_spinning_stop: "1" } }; // each session has threads of its own
    if (small) options.intraOpNumThreads = 1;
  } else {
    const files = Object.entries(data).map(async ([path, file]) => ({ path, data: await bytes(file) }));
    options.externalData = await Promise.all(files);
  }
  const source = model instanceof Uint8Array ? model : (native && model.path) || (await bytes(model));
  const [session, verdict] = await watched({ ort, catchErrors }, () =>
    ort.InferenceSession.create(source as string, options),
  );
  await verdict;
  return { ort, session, catchErrors };
}
