/** The services for a caller's files and pictures. */

import { bytesOf, isTensor, type Tensor } from "../../api/tensor";
import { Copied, Held, HeldTensor } from "../bridge/wire";
import { type Bytes, type ClipFile, type Container, type Decoded, HostFailure, type Planes } from "../host";
import type { System } from "../system";
import type { Blobs } from "./blobs";

/** A file's bytes, or a bitmap, which is known by its pixels. */
interface Media {
  /** A `Blob` is read only when it is first needed. */
  bytes(): Promise<Bytes>;
  bitmap?: ImageBitmap;
  decoding?: Promise<Decoded>;
}

export interface Caller {
  /** What relative URLs start from. */
  base: string;
  blobs: Blobs;
}

const opened = (bytes: Bytes) => ({ ref: new Held<Media>({ bytes: async () => bytes }), size: bytes.length });

function forCore({ data, width, height, channels, alpha, orientation, blueFirst, free }: Decoded) {
  return {
    pixels: new HeldTensor({ type: "uint8", dims: [height, width, channels], data } as Tensor, free),
    alpha,
    orientation,
    blue_first: blueFirst,
  };
}

async function download(url: string, maxBytes: number, seconds: number, follow: boolean, signal: AbortSignal) {
  const timeout = AbortSignal.timeout(Math.min(Math.ceil(seconds * 1000), 2 ** 31 - 1));
  const done = new AbortController();
  let response: Response | undefined;
  try {
    response = await fetch(url, {
      signal: AbortSignal.any([signal, timeout, done.signal]),
      redirect: follow ? "follow" : "manual",
      credentials: follow ? "same-origin" : "omit",
    });
    if (response.type === "opaqueredirect") throw new HostFailure("broken", "a page cannot check where it redirects");
    const location = response.status >= 300 && response.status < 400 && response.headers.get("location");
    if (location) return location;
    if (!response.ok) throw new HostFailure("broken", `HTTP ${response.status}`);
    if (Number(response.headers.get("content-length")) > maxBytes) throw new HostFailure("too_large");
    const [reader, chunks] = [response.body?.getReader(), [] as Bytes[]];
    for (let size = 0, chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
      size += chunk.value.length;
      if (size > maxBytes) throw new HostFailure("too_large");
      chunks.push(chunk.value);
    }
    return opened(new Uint8Array(await new Blob(chunks).arrayBuffer()));
  } catch (error) {
    if (error instanceof HostFailure) throw error;
    if (timeout.aborted) throw new HostFailure("timeout");
    throw response ? new HostFailure("broken", "it broke off") : new HostFailure("offline", url);
  } finally {
    done.abort();
  }
}

export function mediaServices(system: System, { base, blobs }: Caller, signal: AbortSignal) {
  const { pictures } = system;

  function decoding(media: Media, container?: Container): Promise<Decoded> {
    media.decoding ??=
      media.bitmap && system.fromBitmap
        ? system.fromBitmap(media.bitmap)
        : media.bytes().then((bytes) => pictures.decode(bytes, container as Container));
    media.decoding.catch(() => {}); // whoever asks for the pixels gets the failure
    return media.decoding;
  }

  return {
    async open(source: unknown, maxBytes: number, seconds: number) {
      if (typeof source === "string") {
        if (system.disk) return opened(await system.disk.read(source, maxBytes));
        if (!URL.canParse(source, base)) throw new HostFailure("missing", source);
        return download(new URL(source, base).href, maxBytes, seconds, true, signal);
      }
      if (typeof ImageBitmap !== "undefined" && source instanceof ImageBitmap) {
        const ref = new Held<Media>({ bytes: async () => new Uint8Array(), bitmap: source });
        return { ref, size: 1, header: { width: source.width, height: source.height } };
      }
      const blob = blobs.standIns?.get(source as Blob);
      if (!(blob || source instanceof Uint8Array)) throw new HostFailure("type");
      if ((blob?.size ?? (source as Bytes).length) > maxBytes) throw new HostFailure("too_large");
      return blob
        ? { ...blob, ref: new Held<Media>({ bytes: () => blobs.read(blob.serial) }) }
        : opened(source as Bytes);
    },

    fetch: (url: string, maxBytes: number, seconds: number, follow: boolean) =>
      download(url, maxBytes, seconds, follow, signal),

    async digest(content: Media | Tensor) {
      if (isTensor(content)) return system.digest(bytesOf(content.data));
      if (!content.bitmap) return system.digest(await content.bytes());
      const { data, ...look } = await decoding(content);
      return system.digest(new TextEncoder().encode(JSON.stringify(look) + (await system.digest(bytesOf(data)))));
    },

    read_bytes: async ({ bytes }: Media, start: number, count: number) =>
      new Copied((await bytes()).subarray(start, start + count)),

    decode_ahead(media: Media, container: Container) {
      decoding(media, container);
    },

    async decode(media: Media, container: Container) {
      const decoded = decoding(media, container);
      media.decoding = undefined;
      return forCore(await decoded);
    },

    probe_video: async ({ bytes }: Media, file: ClipFile) => pictures.probeVideo(await bytes(), file),

    open_frames: async ({ bytes }: Media, file: ClipFile, indices: number[]) =>
      new Held(pictures.frames(await bytes(), file, indices)),

    async next_frame(frames: AsyncGenerator<Decoded | Planes>) {
      const { value } = await frames.next();
      if (!value) throw new HostFailure("incomplete");
      if (!("lines" in value)) return forCore(value);
      const { data, lines, stride, free, ...frame } = value;
      return { ...frame, samples: new HeldTensor({ type: "uint8", dims: [lines, stride], data } as Tensor, free) };
    },

    async close_frames(frames: AsyncGenerator<Decoded | Planes>) {
      await frames.return(undefined);
    },
  };
}
