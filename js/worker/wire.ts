/** Values between JavaScript and Python: JSON, with byte buffers beside it. `inlaid/bridge/wire.py` is the other half. */

import { TAG } from "../api/protocol";
import { ARRAYS, bytesOf, type DataType, elementCount, isTensor, type Tensor, tensorOver } from "../api/tensor";

/** Something that stays on this side for as long as Python refers to it. */
export class Held<T = unknown> {
  constructor(
    readonly value: T,
    readonly free?: () => unknown,
  ) {}
}

/** Bytes that are copied into Python. Any others are a caller's file, and stay here. */
export class Copied {
  constructor(readonly bytes: Uint8Array) {}
}

/** Held as a tensor, whose type and shape Python knows. Its `data` may be on a GPU. */
export class HeldTensor extends Held<{ type: DataType; dims: readonly number[] }> {}

export type Part = [tensor: Tensor, start: number, dims: number[]];

/** A run of an output's elements, which becomes a tensor over the same memory once the caller has that. */
export class View {
  constructor(
    readonly tensor: unknown,
    readonly start: number,
    readonly dims: number[],
  ) {}
}

export function view([tensor, start, dims]: Part): Tensor {
  return tensorOver(tensor.type, dims, tensor.data, start);
}

const held = new Map<number, Held>();
let count = 0;

export const heldCount = () => held.size;

export function pack(message: unknown): [string, Uint8Array[]] {
  const buffers: Uint8Array[] = [];
  const hold = (thing: Held) => held.set(++count, thing) && count;
  const copy = (data: ArrayBufferView) => buffers.push(bytesOf(data)) - 1;

  function describe(value: unknown): unknown {
    if (typeof value === "bigint") return Number(value);
    if (typeof value === "number" && !Number.isFinite(value)) return { [TAG]: "number", of: String(value) };
    if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
    if (value instanceof HeldTensor) {
      const { type, dims } = value.value;
      return { [TAG]: "tensor", of: [hold(value), type, dims, elementCount(dims) * ARRAYS[type].BYTES_PER_ELEMENT] };
    }
    if (value instanceof Held) return { [TAG]: "handle", of: hold(value) };
    if (value instanceof Copied) return { [TAG]: "bytes", of: copy(value.bytes) };
    if (isTensor(value)) {
      if (value.type !== "uint8" || value.dims.length < 2 || "copied" in value) {
        return { [TAG]: "array", of: copy(value.data), type: value.type, dims: value.dims };
      }
      return describe(new HeldTensor({ ...value, dims: value.dims.length > 2 ? value.dims : [...value.dims, 1] }));
    }
    const type = (["int16", "int32", "int64", "float32", "float64"] as const).find(
      (name) => value instanceof ARRAYS[name],
    );
    if (type) return describe({ type, dims: [(value as Tensor["data"]).length], data: value });
    const isPlain = [Object.prototype, null].includes(Object.getPrototypeOf(value));
    return isPlain ? value : describe(new Held(value, () => (value as ImageBitmap).close?.()));
  }
  // `this[key]` is the value before any `toJSON`, which Node's Buffer has.
  const text = JSON.stringify(message, function (key) {
    return describe(this[key]);
  });
  return [text, buffers];
}

/** The message, and a function that frees what Python has let go of. Call that once the message has been acted on. */
export function unpack<T>([text, released, ...buffers]: [string, string, ...Uint8Array[]]): [T, () => void] {
  const revive = (value: unknown): unknown => {
    if (typeof value !== "object" || value === null) return value;
    const fields = value as Record<string, unknown> & { of: number; type: DataType; dims: number[] };
    const kind = fields[TAG];
    if (kind === "handle") return held.get(fields.of)?.value;
    if (kind === "bytes") return buffers[fields.of];
    if (kind === "array") return tensorOver(fields.type, fields.dims, buffers[fields.of] as Uint8Array);
    if (kind === "view") return new View(...(revive(fields.part) as Part));
    for (const key of Object.keys(fields)) fields[key] = revive(fields[key]);
    return value;
  };
  const free = () => {
    for (const number of JSON.parse(released)) {
      held.get(number)?.free?.();
      held.delete(number);
    }
  };
  return [revive(JSON.parse(text)) as T, free];
}
