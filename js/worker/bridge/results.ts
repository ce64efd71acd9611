/** Gets a result ready for the caller. Its tensors were made for it alone, so they move and are not copied. */

import type { Outcome, Shipment } from "../../api/protocol";
import { isTensor, type Tensor } from "../../api/tensor";
import { Output, type PixelWorkers } from "../graphs/pixel-workers";
import { View } from "./wire";

export type Delivery = Outcome & { transfer?: Transferable[] };

export async function deliver(result: unknown, pixelWorkers: PixelWorkers): Promise<Delivery> {
  const [buffers, outputs] = [new Set<ArrayBuffer>(), new Map<Output, Shipment[1]>()];

  function standIn(output: Output, start: number, dims: number[]): Tensor {
    const [tensor, others] = [{ type: output.type, dims } as Tensor, outputs.get(output) ?? []];
    outputs.set(output, [...others, [tensor, start]]);
    return tensor;
  }

  function prepare(value: unknown): unknown {
    if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return value;
    if (value instanceof Output) return standIn(value, 0, value.dims);
    if (value instanceof View) return standIn(value.tensor as Output, value.start, value.dims);
    const members = value as Record<string, unknown>;
    if (isTensor(value)) buffers.add(value.data.buffer as ArrayBuffer);
    else for (const key of Object.keys(members)) members[key] = prepare(members[key]);
    return value;
  }

  const value = prepare(result);
  const shipments = await Promise.all(
    Array.from(outputs, async ([output, tensors]): Promise<Shipment> => [await pixelWorkers.take(output), tensors]),
  );
  return { value, shipments, transfer: [...buffers, ...shipments.map(([parcel]) => parcel)] };
}
