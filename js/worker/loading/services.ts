/** The services that fetch and keep a model's files. */

import { Copied, Held } from "../bridge/wire";
import { Queues } from "../queue";
import type { Stored, System } from "../system";
import type { Folder, Wanted, Watch } from "./folder";

const noteTurns = new Queues<string>();
/** The cache's entries are named by URLs. This one is never fetched. */
const noteUrl = (name: string) => `https://inlaid.invalid/notes/${name}.json`;

const modelFile = (file?: Stored) => (file ? { ref: new Held(file), size: file.blob.size, stamp: file.stamp } : null);

export function loadingServices({ downloads }: System, watch: Watch) {
  const readNote = async (name: string) => {
    const kept = await downloads.get(noteUrl(name));
    return (await kept?.file?.blob.text().catch(() => null)) ?? null;
  };

  return {
    describe_store: (folder: Folder) => folder.describe(),

    ask_files: (folder: Folder, commit: string | null, names: string[], seconds: number) =>
      Promise.all(names.map((name) => folder.ask(commit, name, seconds, watch))),

    async download_files(folder: Folder, commit: string | null, files: Wanted[], seconds: number) {
      folder.expect(files);
      const answers = await Promise.all(files.map((file) => folder.download(commit, file, seconds, watch)));
      watch.signal.throwIfAborted();
      return answers.map((answer) => ({ ...answer, file: modelFile(answer.file) }));
    },

    abandon_downloads: (folder: Folder) => folder.abandon(),

    kept_files: async (folder: Folder, keys: string[]) =>
      (await Promise.all(keys.map((key) => folder.kept(key)))).map(modelFile),

    async flush_files() {
      await downloads.flush?.();
    },

    async drop_files(folder: Folder, keys: string[]) {
      for (const key of keys) await folder.drop(key);
    },

    inherited_version: (folder: Folder) => folder.inherited(),

    // No other program uses this cache, so there is nobody to tell.
    mark_current() {},

    read_note: (name: string) => noteTurns.run(name, () => readNote(name)),

    swap_note: (name: string, old: string | null, text: string) =>
      noteTurns.run(name, async () => {
        if ((await readNote(name)) !== old) return false;
        const draft = downloads.draft(noteUrl(name));
        await draft
          .append(new Blob([text]).stream())
          .then(() => draft.finish(""))
          .catch(() => draft.discard());
        return true;
      }),

    read_file: async ({ blob }: Stored, count: number) =>
      new Copied(new Uint8Array(await blob.slice(0, count).arrayBuffer())),

    digest_file: (file: Stored) => downloads.digest(file),

    sleep: (seconds: number) =>
      new Promise<void>((resolve) => {
        const wake = () => {
          clearTimeout(timer);
          watch.signal.removeEventListener("abort", wake);
          resolve();
        };
        const timer = setTimeout(wake, seconds * 1000);
        watch.signal.addEventListener("abort", wake);
      }),
  };
}
