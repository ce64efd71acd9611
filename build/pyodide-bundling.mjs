/** What esbuild needs in order to bundle `js/worker/bridge/python.ts`. */

import { readFile } from "node:fs/promises";

/**
 * Pyodide's loader finds its files by their usual names in one folder, and never settles if one is bad.
 * `startPython` supplies them instead. These constants shadow the globals that the loader consults, in its module alone.
 */
const LOADER_SCOPE = [
  // Its path for Deno uses only web standards, which browsers and Node share, and opens no port to keep Node running.
  "const API = { runtimeEnv: { IN_DENO: true } };",
  'const location = "file:///";',
  "const fetch = async () => ({ ok: true, arrayBuffer: () => new ArrayBuffer(0) });",
  // Where this exists, the loader leaves the WebAssembly to its caller.
  "const WasmOffsetConverter = true;",
].join("");

/** Options to spread into an esbuild call. Add other plugins to `plugins`, rather than replacing it. */
export function pyodideBundling(/** @type {"browser" | "node"} */ platform) {
  // Emscripten's own code does use Node's modules when it runs there.
  const unreachable = platform === "node" ? /^ws$/ : /^(ws$|node:)/;
  const plugin = {
    name: "pyodide",
    setup(build) {
      build.onLoad({ filter: /[\\/]pyodide\.mjs$/ }, async ({ path }) => ({
        contents: LOADER_SCOPE + (await readFile(path, "utf8")),
      }));
      build.onResolve({ filter: unreachable }, ({ path, importer }) =>
        /[\\/]pyodide(\.asm)?\.mjs$/.test(importer) ? { path, namespace: "unreachable" } : undefined,
      );
      build.onLoad({ filter: /./, namespace: "unreachable" }, () => ({ contents: "module.exports = {};" }));
    },
  };
  return { bundle: true, format: "esm", platform, target: "es2022", plugins: [plugin] };
}
