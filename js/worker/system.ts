/** What differs between the browser's worker and Node's. */

import type * as Ort from "onnxruntime-common";
import type { Assets, FromWorker, Parcel } from "../api/protocol";
import type { FromPixelWorker, PixelWorker } from "./graphs/orders";
import type { Bytes, Decoded, Pictures } from "./host";

export type Runtime = Pick<typeof Ort, "InferenceSession" | "Tensor">;

export interface Backend {
  ort: Runtime;
  provider: string;
  native?: boolean;
  /** For a GPU that reports errors late. The function that it returns gives the first of those in between. */
  catchErrors?(): () => Promise<string | undefined>;
}

/** WebAssembly, whose addresses have 32 bits. */
export const WASM: Device = { name: "wasm", half: false, problem: null, emulated: false, memory: 2 ** 32 };

export interface Device {
  name: string;
  half: boolean;
  problem: string | null;
  /** Null where the runtime cannot tell. */
  emulated: boolean | null;
  largest_tensor?: number;
  /** Its bytes, as far as the platform tells. */
  memory: number;
  /** Whether a run resolves once its work is queued. */
  queues?: boolean;
}

/** A model's file. Where it has a path, ONNX Runtime reads it from there. */
export interface Stored {
  blob: Blob;
  path?: string;
  /** Different for each copy, and after each change to one. */
  stamp: string;
}

/** An entry of the download cache. One with no file records that the server has none. */
export interface Kept {
  tag: string;
  file?: Stored;
}

/** A download on its way into the cache. */
export interface Draft {
  append(body: ReadableStream<Uint8Array>): Promise<void>;
  finish(tag: string): Promise<Stored>;
  discard(): Promise<void>;
}

/** The download cache, by URL. Nothing is in it before it is whole. */
export interface Downloads {
  get(url: string): Promise<Kept | undefined>;
  /** The names of the entries that lie directly in a folder. */
  list(folder: string): Promise<string[]>;
  draft(url: string): Draft;
  delete(url: string): Promise<void>;
  digest(file: Stored): Promise<string>;
  /** Where `finish` does not wait for the cache to be written, this does. */
  flush?(): Promise<unknown>;
  /** Clears away the drafts of processes that were killed. */
  sweep?(): Promise<void>;
}

export interface System {
  post(message: FromWorker | FromPixelWorker, transfer: Transferable[]): void;
  /** Lets messages in, such as one that cancels the call. */
  pause(): Promise<unknown>;
  asset(url: string): Promise<Response>;
  pictures: Pictures;
  fromBitmap?(bitmap: ImageBitmap): Promise<Decoded>;
  digest(data: Bytes): Promise<string>;
  downloads: Downloads;
  /** Only where there is a file system. `find` also finds a folder, whose URL ends in a slash. */
  disk?: { read(path: string, maxBytes: number): Promise<Bytes>; find(url: URL): Promise<Stored | undefined> };
  /** How many workers run pixel jobs. */
  pixelWorkers: number;
  spawnPixelWorker(onMessage: (message: FromPixelWorker) => void, onDeath: (cause: string) => void): PixelWorker;
  wrap(buffer: ArrayBuffer): Parcel;
  /** ONNX Runtime's WebAssembly, where each pixel worker would otherwise download it again. */
  pixelWorkerBinary?(assets: Assets): Promise<Blob>;
  /** Best first. */
  devices(): Promise<Device[]>;
  /** ONNX Runtime for a device, or with none a single thread for a pixel worker. */
  runtime(device: string | null, assets: Assets): Promise<Backend>;
}
