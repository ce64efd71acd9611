/** Model files in the Cache API. Where there is none, or no room in it, they are simply not kept. */

import { Queues } from "../worker/queue";
import type { Downloads } from "../worker/system";
import { digest } from "./digest";

const LARGE_BYTES = 1 << 20;

const open = () => globalThis.caches?.open("inlaid-1").catch(() => undefined);

/** Entries that are being written. The load goes on meanwhile, with the files that it has in hand. */
const writes = new Queues<string>();
let written: Promise<unknown> = Promise.resolve();

export const downloads: Downloads = {
  async get(url) {
    const kept = await writes.run(url, async () => (await open())?.match(url));
    if (!kept) return undefined;
    const tag = kept.headers.get("x-version") ?? "";
    if (kept.status === 404) return { tag };
    const blob = await kept.blob();
    return { tag, file: { blob, stamp: kept.headers.get("x-stamp") ?? `${url} ${tag}` } };
  },

  async list(folder) {
    const urls = ((await (await open())?.keys()) ?? []).map(({ url }) => url);
    return urls.filter((url) => new URL(".", url).href === folder).map((url) => url.slice(folder.length));
  },

  draft(url) {
    const parts: Blob[] = [];
    return {
      append: async (body) => void parts.push(await new Response(body).blob()),
      async finish(tag) {
        const [blob, stamp] = [new Blob(parts), `${Date.now()} ${Math.random()}`];
        const entry = new Response(blob, { headers: { "x-version": tag, "x-stamp": stamp } });
        const write = writes.run(url, async () => (await open())?.put(url, entry)).catch(() => {});
        // Only a large file is worth not waiting for, and other pages must see a note at once.
        if (blob.size > LARGE_BYTES) written = written.then(() => write);
        else await write;
        return { blob, stamp };
      },
      async discard() {},
    };
  },

  async delete(url) {
    await writes.run(url, async () => (await open())?.delete(url));
  },

  flush: () => written,

  digest: async ({ blob }) => digest(new Uint8Array(await blob.arrayBuffer())),
};
