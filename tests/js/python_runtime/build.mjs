import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { pyodideBundling } from "../../../build/pyodide-bundling.mjs";
import { buildRuntime } from "../../../build/runtime.mjs";

const [outdir] = process.argv.slice(2);
await buildRuntime(outdir);
for (const platform of ["node", "browser"]) {
  const entryPoints = [fileURLToPath(new URL(`${platform}.ts`, import.meta.url))];
  await build({ ...pyodideBundling(platform), entryPoints, outdir, outExtension: { ".js": ".mjs" }, minify: true });
}
