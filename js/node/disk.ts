/** Files on disk: a caller's pictures, a model's folder, and the download cache. */

import { createHash, randomUUID } from "node:crypto";
import { createWriteStream, openAsBlob } from "node:fs";
import { mkdir, readFile, rename, rm, stat, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { fileURLToPath } from "node:url";
import { type Bytes, HostFailure } from "../worker/host";
import type { Downloads, Stored } from "../worker/system";

async function stored(path: string): Promise<Stored | undefined> {
  const status = await stat(path).catch(() => undefined);
  return status && { blob: status.isFile() ? ((await openAsBlob(path)) as Blob) : new Blob(), path };
}

export const disk = {
  async read(path: string, maxBytes: number): Promise<Bytes> {
    try {
      const status = await stat(path);
      if (!status.isFile()) throw new HostFailure("missing", path); // a device or a pipe might never end
      if (status.size > maxBytes) throw new HostFailure("too_large");
      return (await readFile(path)) as Bytes;
    } catch (error) {
      if (error instanceof HostFailure) throw error;
      throw new HostFailure((error as NodeJS.ErrnoException).code === "EACCES" ? "denied" : "missing", path);
    }
  },

  find: (url: URL) => stored(fileURLToPath(url)),
};

/** Files of one folder stay side by side under their own names, which is how a graph finds its external data. */
function place(url: string): string {
  const { INLAID_CACHE, XDG_CACHE_HOME } = process.env;
  const root = INLAID_CACHE || join(XDG_CACHE_HOME || join(homedir(), ".cache"), "inlaid");
  return join(root, "1", createHash("sha256").update(new URL(".", url).href).digest("hex").slice(0, 24), basename(url));
}

export const downloads: Downloads = {
  async get(url) {
    const path = place(url);
    const version = await readFile(`${path}.version`, "utf8").catch(() => undefined);
    const file = await stored(path);
    return version === undefined || (version !== "absent" && !file) ? undefined : { version, file };
  },

  async put(url, version, body) {
    const path = place(url);
    const draft = `${path}.${randomUUID()}.partial`;
    await mkdir(dirname(path), { recursive: true });
    try {
      if (body) await pipeline(body as unknown as AsyncIterable<Uint8Array>, createWriteStream(draft));
      await rm(`${path}.version`, { force: true });
      await (body ? rename(draft, path) : rm(path, { force: true }));
      await writeFile(draft, version);
      await rename(draft, `${path}.version`);
    } finally {
      await rm(draft, { force: true });
    }
    return (await stored(path)) as Stored;
  },

  async delete(url) {
    if (url.startsWith("file:")) return;
    await Promise.all([place(url), `${place(url)}.version`].map((path) => rm(path, { force: true })));
  },
};
