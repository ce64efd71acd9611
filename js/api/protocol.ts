/** What passes between the API and its worker, and what the API needs from the platform. */

import type { Tensor } from "./tensor";
import type { Progress, TokenEvent } from "./types";

/** The URL of each file in `dist/assets`. */
export type Assets = Record<
  "interpreter" | "libraries" | "core" | "ortScript" | "ortWasm" | "gpuScript" | "gpuWasm",
  string
>;

/** A model's folder, as a `file:` or an http URL that ends in a slash. On a hub, its revisions lie under that URL. */
export interface Location {
  name: string;
  url: string;
  hub: boolean;
  revision?: string;
  network?: unknown;
  token?: string;
  offline?: boolean;
}

export interface Call {
  method: string;
  /** The number of the processor, encoder or model. */
  target: number;
  arguments: unknown[];
  options: Record<string, unknown>;
  /** Each `Blob` in it is an empty stand-in. The caller's own has a size, and a number that is the same in every call. */
  blobs?: Map<Blob, { serial: number; size: number }>;
}

export type CallEvent = { progress: Progress } | { token: TokenEvent };

export interface Failure {
  name: string;
  code: string;
  message: string;
  details?: Record<string, unknown>;
}

export type ToWorker =
  | { assets: Assets; base: string }
  | ({ task: number } & ({ call: Call } | { abort: true } | { read: number; bytes?: ArrayBuffer }));

/** A buffer on its way from a pixel worker to the caller, in whatever form the platform moves best. */
export type Parcel = Transferable;
/** A parcel, and the tensors in a value that still lack their `data`, each with the element that it starts at. */
export type Shipment = [parcel: Parcel, tensors: [tensor: Tensor, start: number][]];
export type Outcome = { value: unknown; shipments?: Shipment[] } | { error: Failure };
/** `read` asks for the bytes of the `Blob` with that serial number. */
export type FromWorker = { task: number } & ({ event: CallEvent } | { read: number } | Outcome);

/** The key that marks a value which JSON cannot hold. */
export const TAG = "\0";

export interface Thread {
  post(message: ToWorker, transfer?: ArrayBuffer[]): void;
  /** Whether a call is waiting on it. An idle thread must not keep a program running. */
  busy(waiting: boolean): void;
  /** Called when nothing uses it any more. Returns whether it has stopped. */
  release(): boolean;
}

export interface Platform {
  /** What relative paths and URLs start from. */
  base(): string;
  assets(): Assets;
  spawn(onMessage: (message: FromWorker) => void, onDeath: (cause: string) => void): Thread;
  unwrap(parcel: Parcel): ArrayBuffer;
  /** A path or a URL as a URL, or undefined if `name` can only be a hub id. */
  locate(name: string, mayBeId: boolean): URL | undefined;
  read(url: URL, signal?: AbortSignal): Promise<Blob>;
  environment(name: string): string | undefined;
  png(picture: Tensor<"uint8"> | ImageBitmap): Promise<Blob>;
  base64(file: Blob): Promise<string>;
}
