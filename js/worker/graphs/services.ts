/** The services that run ONNX graphs, and make their tensors. */

import type * as Ort from "onnxruntime-common";
import type { Assets } from "../../api/protocol";
import { ARRAYS, bytesOf, type DataType, elementCount, type Tensor, tensorOver } from "../../api/tensor";
import { Held, HeldTensor } from "../bridge/wire";
import type { Stored, System } from "../system";
import type { Job, PixelWorkers } from "./pixel-workers";
import { borrow, discard, giveBack } from "./pool";
import { createSession, type Feeds, forRuntime, inTurn, type Session } from "./sessions";

function ports(metadata: readonly Ort.InferenceSession.ValueMetadata[]) {
  return (metadata as Ort.InferenceSession.TensorValueMetadata[]).map(({ name, type, shape }) => ({
    name,
    dtype: type,
    shape: shape.map((size) => (typeof size === "number" && size >= 0 ? size : null)),
  }));
}

function release(tensor: Ort.Tensor): void {
  if (tensor.location === "cpu") discard([(tensor.data as Uint8Array).buffer]);
  tensor.dispose();
}

export function graphServices(system: System, assets: Assets, pixelWorkers: PixelWorkers) {
  return {
    devices: () => system.devices(),

    async load_graph(model: Stored | Uint8Array, data: Record<string, Stored>, device: string | null) {
      if (device === null && model instanceof Uint8Array) {
        return { ref: new Held({ key: await system.digest(bytesOf(model)), model }), inputs: [], outputs: [] };
      }
      const { ort, session } = await createSession(system, assets, model, data, device);
      const ref = new Held({ ort, session }, () => inTurn(ort, () => session.release()).catch(() => {}));
      return { ref, inputs: ports(session.inputMetadata), outputs: ports(session.outputMetadata) };
    },

    async run({ ort, session }: Session, feeds: Feeds, over: Record<string, string> = {}) {
      const inputs = forRuntime(ort, feeds);
      const places = Object.fromEntries(session.outputNames.map((name) => [name, inputs[over[name] ?? ""] ?? null]));
      const outputs = Object.entries(await inTurn(ort, () => session.run(inputs, places)));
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

    async read([tensor, start, dims]: [Tensor | Ort.Tensor, number, number[]]) {
      const data = "getData" in tensor ? await tensor.getData(true) : tensor.data;
      return { ...tensorOver(tensor.type as DataType, dims, data as ArrayBufferView, start), copied: true };
    },
  };
}
