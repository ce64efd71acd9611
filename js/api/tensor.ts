/** The array behind each type of tensor. `bool` has 0 or 1 in each byte, and `float16` has the raw bits. */
export const ARRAYS = {
  bool: Uint8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};

export type DataType = keyof typeof ARRAYS;

/** A tensor as ONNX Runtime takes it: `new ort.Tensor(type, data, dims)`. */
export type Tensor<T extends DataType = DataType> = T extends DataType
  ? { type: T; dims: number[]; data: InstanceType<(typeof ARRAYS)[T]> }
  : never;

export function elementCount(dims: readonly number[]): number {
  return dims.reduce((count, size) => count * size, 1);
}

export function bytesOf(data: ArrayBufferView): Uint8Array<ArrayBuffer> {
  return new Uint8Array(data.buffer as ArrayBuffer, data.byteOffset, data.byteLength);
}

/** A tensor over the memory of `data`, from its element `start` on. Nothing is copied. */
export function tensorOver(type: DataType, dims: readonly number[], data: ArrayBufferView, start = 0): Tensor {
  const Kind = ARRAYS[type];
  const offset = data.byteOffset + start * Kind.BYTES_PER_ELEMENT;
  return { type, dims: [...dims], data: new Kind(data.buffer as ArrayBuffer, offset, elementCount(dims)) } as Tensor;
}

export function isTensor(value: unknown): value is Tensor {
  const { type, dims, data } = (value ?? {}) as Tensor;
  return ArrayBuffer.isView(data) && Array.isArray(dims) && Object.hasOwn(ARRAYS, type);
}
