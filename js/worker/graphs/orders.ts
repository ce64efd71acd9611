/** The messages between the main worker and its pixel workers. */

import type { Assets, Parcel } from "../../api/protocol";
import type { DataType, Tensor } from "../../api/tensor";
import type { Bytes } from "../host";

/** A pixel graph, which each pixel worker loads when it first needs it. */
export interface PixelGraph {
  key: string;
  model: Uint8Array;
}

/** An output, and one of its elements. */
export type Place = [output: number, start: number];

export interface Run {
  graph: PixelGraph;
  feeds: Record<string, Tensor>;
  /** Where the result goes, if this pixel worker holds that output. Otherwise it is sent back. */
  into?: Place;
}

export type Order =
  | { warm: true }
  | { run: Run }
  | { make: number; type: DataType; dims: number[]; ones: [number, number][] }
  | { write: Bytes; into: Place }
  | { take: number }
  | { drop: number };

export interface ToPixelWorker {
  order: Order;
  assets: Assets;
  binary?: Blob;
}

export interface FromPixelWorker {
  made?: Bytes;
  parcel?: Parcel;
  failure?: [kind: string, detail: string];
}

export interface PixelWorker {
  post(message: ToPixelWorker, transfer: ArrayBuffer[]): void;
  stop(): void;
}
