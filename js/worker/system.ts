/** What differs between the browser's worker and Node's. */

import type * as Ort from "onnxruntime-common";
import type { Assets, FromWorker, Parcel } from "../api/protocol";
import type { FromPixelWorker, PixelWorker } from "./graphs/orders";
import type { Bytes, Decoded, Pictures } from "./host";

export type Runtime = Pick<typeof Ort, "InferenceSession" | "Tensor">;

export interface Device {
  name: string;
  half: boolean;
  problem: string | null;
  emulated: boolean;
}

/** A model's file. Where it has a path, ONNX Runtime reads it from there. */
export interface Stored {
  blob: Blob;
  path?: string;
}

/** Downloads, by URL. An entry with no file records that the server has none. */
export interface Downloads {
  get(url: string): Promise<{ version: string; file?: Stored } | undefined>;
  /** Nothing is kept unless `body` ends without an error. */
  put(url: string, version: string, body: ReadableStream<Uint8Array> | null): Promise<Stored>;
  delete(url: string): Promise<void>;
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
  runtime(device: string | null, assets: Assets): Promise<{ ort: Runtime; provider: string }>;
}
