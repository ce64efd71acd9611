/** Files on disk: a caller's pictures, a model's folder, and the download cache. */

import { createHash, randomUUID } from "node:crypto";
import { createReadStream, createWriteStream, openAsBlob } from "node:fs";
import { mkdir, readdir, readFile, rename, rm, rmdir, stat, writeFile } from "node:fs/promises";
import { homedir, hostname } from "node:os";
import { basename, dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { fileURLToPath } from "node:url";
import { type Bytes, HostFailure } from "../worker/host";
import type { Downloads, Stored } from "../worker/system";

async function stored(path: string): Promise<Stored | undefined> {
  const status = await stat(path, { bigint: true }).catch(() => undefined);
  if (!status) return undefined;
  const blob = status.isFile() ? ((await openAsBlob(path)) as Blob) : new Blob();
  return { blob, path, stamp: `${path} ${status.size} ${status.mtimeNs} ${status.ino}` };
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

const hash = (text: string) => createHash("sha256").update(text).digest("hex").slice(0, 24);

function root(): string {
  const { INLAID_CACHE, XDG_CACHE_HOME } = process.env;
  return join(INLAID_CACHE || join(XDG_CACHE_HOME || join(homedir(), ".cache"), "inlaid"), "1");
}

/** Files of one folder stay side by side under their own names, which is how a graph finds its external data. */
const folderOf = (url: string) => join(root(), hash(new URL(".", url).href));
const place = (url: string) => join(folderOf(url), basename(url));

/** A draft that nothing has been written to for this long has no process behind it, wherever that ran. */
const ABANDONED_MS = 3_600_000;

/** A draft's name says which process is writing it. One whose name does not is an earlier release's. */
async function isAbandoned(draft: string): Promise<boolean> {
  const [, machine, pid] = draft.match(/\.(\w{24})-(\d+)\.[\w-]+\.partial$/) ?? [];
  if (!machine || Date.now() - (await stat(draft)).mtimeMs > ABANDONED_MS) return true;
  try {
    return machine === hash(hostname()) && !process.kill(Number(pid), 0); // the signal 0 only looks for the process
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "ESRCH";
  }
}

async function removeAbandoned(folder: string): Promise<void> {
  const names = await readdir(folder, { recursive: true }).catch(() => []);
  const drafts = names.filter((name) => name.endsWith(".partial")).map((name) => join(folder, name));
  await Promise.allSettled(drafts.map(async (draft) => (await isAbandoned(draft)) && rm(draft)));
}

/** The whole cache is searched once in a process, and a file's own folder whenever it downloads. */
let swept: Promise<void> | undefined;

export const downloads: Downloads = {
  async get(url) {
    const path = place(url);
    const tag = await readFile(`${path}.version`, "utf8").catch(() => undefined);
    const file = await stored(path);
    return tag === undefined || (tag !== "absent" && !file) ? undefined : { tag, file };
  },

  async list(folder) {
    const names = await readdir(folderOf(folder)).catch(() => []);
    return names.filter((name) => name.endsWith(".version")).map((name) => basename(name, ".version"));
  },

  draft(url) {
    const path = place(url);
    const draft = `${path}.${hash(hostname())}-${process.pid}.${randomUUID()}.partial`;
    return {
      async append(body) {
        await mkdir(dirname(path), { recursive: true });
        await removeAbandoned(dirname(path));
        await pipeline(body as unknown as AsyncIterable<Uint8Array>, createWriteStream(draft, { flags: "a" }));
      },
      async finish(tag) {
        await rename(draft, path);
        await writeFile(draft, tag);
        await rename(draft, `${path}.version`);
        return (await stored(path)) as Stored;
      },
      discard: () => rm(draft, { force: true }).catch(() => {}),
    };
  },

  async delete(url) {
    await Promise.allSettled([place(url), `${place(url)}.version`].map((path) => rm(path)));
    await rmdir(folderOf(url)).catch(() => {}); // if it is now empty
  },

  async digest({ path }) {
    const digest = createHash("sha256");
    for await (const chunk of createReadStream(path as string, { highWaterMark: 1 << 22 })) digest.update(chunk);
    return digest.digest("hex");
  },

  sweep: () => (swept ??= removeAbandoned(root())),
};
