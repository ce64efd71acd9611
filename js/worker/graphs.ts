/** The services that run ONNX graphs. */

import type * as Ort from "onnxruntime-common";
import type { Assets } from "../api/protocol";
import { ARRAYS, bytesOf, type DataType, elementCount, type Tensor, tensorOver } from "../api/tensor";
import { HostFailure } from "./host";
import { borrow, discard, giveBack } from "./pool";
import { Queues } from "./queue";
import type { Runtime, Stored, System } from "./system";
import { Held, HeldTensor, type Part, view } from "./wire";

interface Graph {
  ort: Runtime;
  session: Ort.InferenceSession;
}

type Feeds = Record<string, Tensor | Ort.Tensor>;
type Job = [source: Part, graph: Graph, feeds: Feeds, target: Part];

const PAGE = 4096;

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

async function runJob([source, { ort, session }, feeds, target]: Job): Promise<void> {
  const { out } = await inTurn(ort, () => session.run(forRuntime(ort, { ...feeds, lines: view(source) })));
  bytesOf(view(target).data).set(bytesOf(out?.data as ArrayBufferView));
  discard([out?.data]);
}

function release(tensor: Ort.Tensor): void {
  if (tensor.location === "cpu") discard([tensor.data]);
  tensor.dispose();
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
        if (small) options.intraOpNumThreads = 1;
      } else {
        const files = Object.entries(data).map(async ([path, file]) => ({ path, data: await bytes(file) }));
        options.externalData = await Promise.all(files);
      }
      const source = model instanceof Uint8Array ? model : (native && model.path) || (await bytes(model));
      const session = await inTurn(ort, () => ort.InferenceSession.create(source as string, options));
      const ref = new Held<Graph>({ ort, session }, () => turns.run(ort, () => session.release()));
      return { ref, inputs: ports(session.inputMetadata), outputs: ports(session.outputMetadata) };
    },

    async run({ ort, session }: Graph, feeds: Feeds, over: Record<string, string> = {}) {
      const inputs = forRuntime(ort, feeds);
      const places = Object.fromEntries(session.outputNames.map((name) => [name, inputs[over[name] ?? ""] ?? null]));
      const outputs = Object.entries(await inTurn(ort, () => session.run(inputs, places)));
      const hold = (tensor: Ort.Tensor) => new HeldTensor(tensor as Tensor & Ort.Tensor, () => release(tensor));
      // onnxruntime-node writes where it is told to, and then returns a copy as well.
      for (const [name, { data }] of outputs.filter(([name]) => over[name])) {
        if ((data as Uint8Array).buffer !== (places[name]?.data as Uint8Array | undefined)?.buffer) discard([data]);
      }
      return Object.fromEntries(outputs.filter(([name]) => !over[name]).map(([name, tensor]) => [name, hold(tensor)]));
    },

    async allocate(type: DataType, dims: number[], ones: [number, number][] = []) {
      const data = new ARRAYS[type](elementCount(dims));
      // The system maps a page when it is first written, which is slow. The core allocates while a decoder runs on
      // another thread, so do that now, with pauses in which the decoder can be given its next step.
      for (let at = 0, bytes = bytesOf(data); at < bytes.length; at += PAGE) {
        bytes[at] = 0;
        if (at % (512 * PAGE) === 0 && at > 0) await system.pause();
      }
      for (const [start, stop] of ones) data.fill((type === "int64" ? 1n : 1) as never, start, stop);
      return new HeldTensor({ type, dims, data } as Tensor);
    },

    scratch(type: DataType, dims: number[]) {
      const memory = borrow(elementCount(dims) * ARRAYS[type].BYTES_PER_ELEMENT);
      return new HeldTensor(tensorOver(type, dims, memory), () => giveBack(memory));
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
