/** The services that run ONNX graphs, and make their tensors. */

import type * as Ort from "onnxruntime-common";
import type { Assets } from "../../api/protocol";
import { ARRAYS, bytesOf, type DataType, elementCount, type Tensor, tensorOver } from "../../api/tensor";
import { Held, HeldTensor } from "../bridge/wire";
import type { Stored, System } from "../system";
import type { Job, PixelWorkers } from "./pixel-workers";
import { borrow, discard, giveBack } from "./pool";
import { createSession, type Feeds, forRuntime, inTurn, type Session, warmUp, watched } from "./sessions";

function ports(metadata: readonly Ort.InferenceSession.ValueMetadata[]) {
  return (metadata as Ort.InferenceSession.TensorValueMetadata[]).map(({ name, type, shape }) => ({
    name,
    dtype: type,
    shape: shape.map((size) => (typeof size === "number" && size >= 0 ? size : null)),
  }));
}

/** Rejects if any run that a GPU's tensor depends on was at fault. Runs go ahead without it, and reads do not. */
const verdicts = new WeakMap<Ort.Tensor, Promise<void>>();
/** The data of a GPU's tensors that are on their way back. */
const reads = new WeakMap<Ort.Tensor, Promise<Ort.Tensor["data"]>>();

function dataOf(tensor: Ort.Tensor): Promise<Ort.Tensor["data"]> {
  const data = reads.get(tensor) ?? tensor.getData(true);
  reads.set(tensor, data);
  return data;
}

async function release(tensor: Ort.Tensor): Promise<void> {
  if (reads.has(tensor)) await reads.get(tensor)?.catch(() => {});
  if (tensor.location === "cpu") discard([(tensor.data as Uint8Array).buffer]);
  tensor.dispose();
}

export function graphServices(system: System, assets: Assets, pixelWorkers: PixelWorkers) {
  return {
    devices: () => system.devices(),

    warm_up(device: string) {
      warmUp(system, assets, device).catch(() => {});
      pixelWorkers.warm();
    },

    async load_graph(model: Stored | Uint8Array, data: Record<string, Stored>, device: string | null) {
      if (device === null && model instanceof Uint8Array) {
        return { ref: new Held({ key: await system.digest(bytesOf(model)), model }), inputs: [], outputs: [] };
      }
      const opened = await createSession(system, assets, model, data, device);
      const { ort, session } = opened;
      const ref = new Held(opened, () => inTurn(ort, () => session.release()).catch(() => {}));
      return { ref, inputs: ports(session.inputMetadata), outputs: ports(session.outputMetadata) };
    },

    async run(graph: Session, feeds: Feeds, over: Record<string, string> = {}, lasting = false) {
      const { ort, session } = graph;
      const inputs = forRuntime(ort, feeds);
      const places = Object.fromEntries(session.outputNames.map((name) => [name, inputs[over[name] ?? ""] ?? null]));
      const [results, verdict] = await watched(graph, () => session.run(inputs, places));
      const outputs = Object.entries(results);
      if (verdict) {
        const all = Promise.all(new Set([verdict, ...Object.values(inputs).map((input) => verdicts.get(input))]));
        const sound = all.then(() => {});
        sound.catch(() => {});
        for (const [name, tensor] of outputs) verdicts.set(places[name] ?? tensor, sound);
        if (lasting) await sound;
      }
      const hold = (tensor: Ort.Tensor) => new HeldTensor(tensor as Tensor & Ort.Tensor, () => release(tensor));
      // onnxruntime-node writes where it is told to, and then returns a copy as well.
      for (const [name, { data }] of outputs.filter(([name, { location }]) => over[name] && location === "cpu")) {
        const { buffer } = data as Uint8Array;
        if (buffer !== (places[name]?.data as Uint8Array | undefined)?.buffer) discard([buffer]);
      }
      return Object.fromEntries(outputs.filter(([name]) => !over[name]).map(([name, tensor]) => [name, hold(tensor)]));
    },

    output(type: DataType, dims: number[], ones: [number, number][] = []) {
      const output = pixelWorkers.output(type, dims, ones);
      return [new HeldTensor(output, () => pixelWorkers.drop(output)), new Held(output.home)];
    },

    async complete(pending: Promise<unknown>[]) {
      await Promise.all(pending);
    },

    zeros: (type: DataType, dims: number[]) =>
      new HeldTensor({ type, dims, data: new ARRAYS[type](elementCount(dims)) } as Tensor),

    scratch(type: DataType, dims: number[]) {
      const memory = borrow(elementCount(dims) * ARRAYS[type].BYTES_PER_ELEMENT);
      return new HeldTensor(tensorOver(type, dims, memory), () => giveBack(memory));
    },

    compute: (jobs: Job[]) => pixelWorkers.compute(jobs),

    read_ahead(tensor: Ort.Tensor) {
      dataOf(tensor).catch(() => {}); // `read` reports it
    },

    async read([tensor, start, dims]: [Tensor | Ort.Tensor, number, number[]]) {
      const [data] = "getData" in tensor ? await Promise.all([dataOf(tensor), verdicts.get(tensor)]) : [tensor.data];
      return { ...tensorOver(tensor.type as DataType, dims, data as ArrayBufferView, start), copied: true };
    },
  };
}
