/** The services that fetch and keep a model's files. */

import { Copied, Held } from "../bridge/wire";
import type { Stored, System } from "../system";
import type { Folder, Watch } from "./folder";

export function loadingServices(_system: System, watch: Watch) {
  return {
    has_files: (folder: Folder, names: string[]) => Promise.all(names.map((name) => folder.has(name, watch))),

    async model_files(folder: Folder, names: string[]) {
      const files = await Promise.all(names.map((name) => folder.get(name, watch)));
      return files.map((file) => (file ? { ref: new Held(file), size: file.blob.size } : null));
    },

    forget: (folder: Folder, name: string) => folder.forget(name),

    read_file: async ({ blob }: Stored, count: number) =>
      new Copied(new Uint8Array(await blob.slice(0, count).arrayBuffer())),
  };
}
