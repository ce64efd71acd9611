/** Model files in the Cache API. Where there is none, or no room in it, they are simply not kept. */

import type { Downloads } from "../worker/system";

const open = () => globalThis.caches?.open("inlaid-1").catch(() => undefined);

export const downloads: Downloads = {
  async get(url) {
    const kept = await (await open())?.match(url);
    if (!kept) return undefined;
    const file = kept.status === 404 ? undefined : { blob: await kept.blob() };
    return { version: kept.headers.get("x-version") ?? "", file };
  },

  async put(url, version, body) {
    const blob = await new Response(body).blob();
    const entry = new Response(blob, { status: body ? 200 : 404, headers: { "x-version": version } });
    await (await open())?.put(url, entry).catch(() => {});
    return { blob };
  },

  async delete(url) {
    await (await open())?.delete(url);
  },
};
