/** The services that run ONNX graphs. */

import type * as Ort from "onnxruntime-common";
import type { Assets } from "../api/protocol";
import { ARRAYS, bytesOf, type DataType, elementCount, type Tensor, tensorOver } from "../api/tensor";
import { HostFailure } from "./host";
import { Queues } from "./queue";
import type { Runtime, Stored, System } from "./system";
import { Held, HeldTensor, type Part, view } from "./wire";

interface Graph {
  ort: Runtime;
  session: Ort.InferenceSession;
  native: boolean;
}

type Feeds = Record<string, Tensor | Ort.Tensor>;
type Job = [source: Part, steps: [Graph, Feeds][], target: Part];

/** The WebAssembly builds can do one thing at a time. */
const turns = new Queues<Runtime>();

async function inTurn<T>(ort: Runtime, task: () => Promise<T>): Promise<T> {
  try {
    return await turns.run(ort, task);
  } catch (error) {
    // A failed allocation in WebAssembly is thrown as a bare address.
    throw new HostFailure("runtime", typeof error === "number" ? "it ran out of memory" : (error as Error).message);
  }
}

function forRuntime(ort: Runtime, feeds: Feeds): Record<string, Ort.Tensor> {
  const convert = (tensor: Feeds[string]) =>
    "location" in tensor ? tensor : new ort.Tensor(tensor.type, tensor.data as never, tensor.dims);
  return Object.fromEntries(Object.entries(feeds).map(([name, tensor]) => [name, convert(tensor)]));
}

function ports(metadata: readonly Ort.InferenceSession.ValueMetadata[]) {
  return (metadata as Ort.InferenceSession.TensorValueMetadata[]).map(({ name, type, shape }) => ({
    name,
    dtype: type,
    shape: shape.map((size) => (typeof size === "number" && size >= 0 ? size : null)),
  }));
}

async function runJob([source, steps, target]: Job): Promise<void> {
  let lines: Tensor | Ort.Tensor = view(source);
  const out = view(target);
  for (const [index, [{ ort, session, native }, feeds]] of steps.entries()) {
    const inputs = forRuntime(ort, { ...feeds, lines });
    if (native && index === steps.length - 1) {
      await inTurn(ort, () => session.run(inputs, forRuntime(ort, { out })));
      return;
    }
    lines = (await inTurn(ort, () => session.run(inputs))).out as Ort.Tensor;
  }
  bytesOf(out.data).set(bytesOf(lines.data as ArrayBufferView));
}

export function graphServices(system: System, assets: Assets) {
  return {
    devices: () => system.devices(),

    async load_graph(model: Stored | Uint8Array, data: Record<string, Stored>, device: string | null) {
      const { ort, provider } = await system.runtime(device, assets);
      const [native, small] = [provider === "cpu", model instanceof Uint8Array];
      const bytes = async ({ blob }: Stored) => new Uint8Array(await blob.arrayBuffer());
      const options: Ort.InferenceSession.SessionOptions = {
        executionProviders: [provider],
        logSeverityLevel: 4,
        enableMemPattern: false, // it would remember a plan for every shape that it meets
        enableCpuMemArena: true,
      };
      if (provider === "webgpu") options.preferredOutputLocation = "gpu-buffer";
      if (native) {
        options.extra = { session: { force_spinning_stop: "1" } }; // each session has threads of its own
        if (small && device) options.intraOpNumThreads = 1;
      } else {
        const files = Object.entries(data).map(async ([path, file]) => ({ path, data: await bytes(file) }));
        options.externalData = await Promise.all(files);
      }
      const source = model instanceof Uint8Array ? model : (native && model.path) || (await bytes(model));
      const session = await inTurn(ort, () => ort.InferenceSession.create(source as string, options));
      const ref = new Held<Graph>({ ort, session, native }, () => turns.run(ort, () => session.release()));
      return { ref, inputs: ports(session.inputMetadata), outputs: ports(session.outputMetadata) };
    },

    async run({ ort, session }: Graph, feeds: Feeds) {
      const outputs = await inTurn(ort, () => session.run(forRuntime(ort, feeds)));
      const hold = (tensor: Ort.Tensor) => new HeldTensor(tensor as Tensor & Ort.Tensor, () => tensor.dispose());
      return Object.fromEntries(Object.entries(outputs).map(([name, tensor]) => [name, hold(tensor)]));
    },

    allocate(type: DataType, dims: number[], ones: [number, number][] = []) {
      const data = new ARRAYS[type](elementCount(dims));
      for (const [start, stop] of ones) data.fill((type === "int64" ? 1n : 1) as never, start, stop);
      return new HeldTensor({ type, dims, data } as Tensor);
    },

    async compute(jobs: Job[]) {
      for (const job of jobs) await runJob(job);
    },

    async read([tensor, start, dims]: [Tensor | Ort.Tensor, number, number[]]) {
      const data = "getData" in tensor ? await tensor.getData(true) : tensor.data;
      return { ...tensorOver(tensor.type as DataType, dims, data as ArrayBufferView, start), copied: true };
    },
  };
}
