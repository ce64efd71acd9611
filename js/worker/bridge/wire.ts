/** Values between JavaScript and Python. `inlaid/bridge/wire.py` is the other half, and describes the packets. */

import { TAG } from "../../api/protocol";
import { ARRAYS, bytesOf, type DataType, elementCount, isTensor, type Tensor, tensorOver } from "../../api/tensor";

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

const HEAD = 4;
const [encoder, decoder] = [new TextEncoder(), new TextDecoder()];
const aligned = (size: number) => Math.ceil(size / 8) * 8;

const held = new Map<number, Held>();
let count = 0;

export const heldCount = () => held.size;

export function pack(message: unknown): Uint8Array {
  const pieces: [start: number, bytes: Uint8Array][] = [];
  let size = 0;
  const hold = (thing: Held) => held.set(++count, thing) && count;

  function copy(data: ArrayBufferView): [start: number, size: number] {
    const start = size;
    pieces.push([start, bytesOf(data)]);
    size += aligned(data.byteLength);
    return [start, data.byteLength];
  }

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
  const json = encoder.encode(text);
  const first = aligned(HEAD + json.length);
  const packet = new Uint8Array(first + size);
  new DataView(packet.buffer).setUint32(0, json.length, true);
  packet.set(json, HEAD);
  for (const [start, bytes] of pieces) packet.set(bytes, first + start);
  return packet;
}

/** The message, and a function that frees what Python has let go of. Call that once the message has been acted on. */
export function unpack<T>(packet: Uint8Array): [T, () => void] {
  const end = HEAD + new DataView(packet.buffer, packet.byteOffset).getUint32(0, true);
  const [message, released] = JSON.parse(decoder.decode(packet.subarray(HEAD, end)));
  // Each in a buffer of its own, which can be posted without the rest.
  const bytes = ([start, size]: [number, number]) => packet.slice(aligned(end) + start, aligned(end) + start + size);
  const revive = (value: unknown): unknown => {
    if (typeof value !== "object" || value === null) return value;
    const fields = value as Record<string, unknown> & { of: never; type: DataType; dims: number[] };
    const kind = fields[TAG];
    if (kind === "handle") return held.get(fields.of)?.value;
    if (kind === "bytes") return bytes(fields.of);
    if (kind === "array") return tensorOver(fields.type, fields.dims, bytes(fields.of));
    if (kind === "view") return new View(...(revive(fields.part) as Part));
    for (const key of Object.keys(fields)) fields[key] = revive(fields[key]);
    return value;
  };
  const free = () => {
    for (const number of released.splice(0)) {
      held.get(number)?.free?.();
      held.delete(number);
    }
  };
  return [revive(message) as T, free];
}
