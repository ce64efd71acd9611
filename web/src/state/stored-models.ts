/** The model files that Inlaid keeps in this browser's Cache API, each under an address within its model's. */

import { isHubId, type ModelEntry } from "../settings";

const CACHE = "inlaid-1";

/** Where a model's files are. */
export function folderOf({ model }: ModelEntry, endpoint: string): string {
  return isHubId(model) ? `${endpoint}/${model}/resolve/` : new URL(model, document.baseURI).href.replace(/\/?$/, "/");
}

/** The bytes that are stored from a folder. An empty name stands for all of them. */
export async function storedBytes(folder: string): Promise<number> {
  const sizes = await forEachFile(folder, async (cache, key) => (await (await cache.match(key))?.blob())?.size ?? 0);
  return sizes.reduce((sum, size) => sum + size, 0);
}

export async function free(folder: string): Promise<void> {
  await forEachFile(folder, (cache, key) => cache.delete(key));
}

async function forEachFile<T>(folder: string, use: (cache: Cache, key: Request) => Promise<T>): Promise<T[]> {
  // Without HTTPS there is no Cache API, and a browser may forbid it.
  const cache = await globalThis.caches?.open(CACHE).catch(() => undefined);
  if (!cache) return [];
  const keys = (await cache.keys()).filter(({ url }) => url.startsWith(folder));
  return Promise.all(keys.map((key) => use(cache, key)));
}
