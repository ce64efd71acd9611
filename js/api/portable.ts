/** Turns what callers pass into plain data, bytes, blobs, bitmaps and tensors, which can all be posted to the worker. */

import { InputError } from "./errors";
import { TAG } from "./protocol";
import { bytesOf, type DataType, elementCount, isTensor } from "./tensor";
import type { RawPixels } from "./types";

const DEEPEST = 64;
const DRAWABLE = ["HTMLImageElement", "HTMLCanvasElement", "HTMLVideoElement", "OffscreenCanvas", "VideoFrame"];

/** By name, because Node has none of the browser's classes, and a frame or a test runner has copies of its own. */
export function isA<T>(value: unknown, ...names: string[]): value is T {
  return names.includes(Object.prototype.toString.call(value).slice("[object ".length, -1));
}

/**
 * Data and bytes are copied before this first waits, so a caller may change them as soon as the call is made.
 * `place` gives what goes in the place of each distinct file, picture or tensor.
 */
export async function portable<T>(value: T, place = (media: unknown) => media): Promise<T> {
  const waiting: Promise<unknown>[] = [];
  const copies = new Map<object, Promise<unknown>>();
  let room = 5_000_000; // values, so that a few objects which all refer to each other cannot go on for ever

  function copy(from: object, depth: number): object {
    const into = (Array.isArray(from) ? [] : Object.create(null)) as Record<string, unknown>;
    for (const [key, member] of Object.entries(from)) {
      if (key === TAG || depth > DEEPEST || --room < 0) {
        throw new InputError("invalid_message", "the request is too large or too deeply nested, or has a NUL as a key");
      }
      const isObject = typeof member === "object" && member !== null;
      const media = isObject && (copies.get(member) ?? asMedia(member)?.then(place));
      if (media) {
        copies.set(member, media);
        const placed = media.then((ready) => Object.assign(into, { [key]: ready }));
        placed.catch(() => {}); // if the copy fails first, nothing waits for this
        waiting.push(placed);
      } else if (typeof member === "function" || typeof member === "symbol" || isOpaque(member)) {
        into[key] = /unknown/; // something that can be posted, and that the core refuses, saying where it is
      } else {
        into[key] = isObject ? copy(member, depth + 1) : member;
      }
    }
    return into;
  }
  const [copied] = copy([value], 0) as [T];
  await Promise.all(waiting);
  return copied;
}

function isOpaque(value: unknown): boolean {
  return typeof value === "object" && !isA(value, "Object", "Array", "Null");
}

function asMedia(value: object): Promise<unknown> | undefined {
  const ready = (media: unknown) => Promise.resolve(media);
  if (isA<URL>(value, "URL")) return ready(value.href);
  if (isA<Blob | ImageBitmap>(value, "Blob", "File", "ImageBitmap")) return ready(value);
  if (isA<ArrayBuffer>(value, "ArrayBuffer")) return unreadable(async () => new Uint8Array(value.slice(0)));
  if (ArrayBuffer.isView(value)) return unreadable(async () => copyOf(value));
  if (isTensor(value)) return tensorOf(value.type, value.dims, value.data);
  const { data, width, height, channels } = value as RawPixels;
  if (ArrayBuffer.isView(data) && width !== undefined) {
    const dims = [height, width, isA<ImageData>(value, "ImageData") ? 4 : channels];
    return tensorOf("uint8", dims, data.byteLength ? bytesOf(data) : data); // a detached buffer cannot be viewed
  }
  if (isA<Response>(value, "Response")) return unreadable(() => value.clone().blob());
  if ("readFile" in value && "createReadStream" in value) {
    // From the start, wherever the handle stands: a conversation is sent again on every turn.
    const handle = value as { createReadStream(options: object): BodyInit };
    return unreadable(() => new Response(handle.createReadStream({ start: 0, autoClose: false })).blob());
  }
  if (!isA<ImageBitmap>(value, ...DRAWABLE)) return undefined;
  return unreadable(async () => {
    if (isA<HTMLImageElement>(value, "HTMLImageElement")) await value.decode();
    return createImageBitmap(value as ImageBitmapSource, { colorSpaceConversion: "none", premultiplyAlpha: "none" });
  });
}

async function unreadable(read: () => Promise<unknown>): Promise<unknown> {
  try {
    return await read();
  } catch (error) {
    throw new InputError("invalid_source", `a picture could not be read: ${(error as Error).message}`);
  }
}

/** Node's `Buffer` has a `slice` of its own, which does not copy. */
function copyOf(view: ArrayBufferView): ArrayBufferView {
  return Uint8Array.prototype.slice.call(isA<DataView>(view, "DataView") ? bytesOf(view) : view);
}

function tensorOf(type: DataType, dims: readonly number[], data: ArrayBufferView & ArrayLike<unknown>) {
  if (dims.every((size) => Number.isInteger(size) && size >= 0) && elementCount(dims) === data.length) {
    return unreadable(async () => ({ type, dims: [...dims], data: copyOf(data) }));
  }
  const advice = "Raw pixels need their width, height and channels";
  throw new InputError("invalid_source", `${data.length} values do not fill (${dims.join(", ")}). ${advice}`);
}
