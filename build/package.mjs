/** Builds the npm package into `dist/`. Run it as `node build/package.mjs`. */

import { execFileSync } from "node:child_process";
import { copyFile, mkdir, readFile, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";
import { buildRuntime, pyodideBundling } from "./runtime.mjs";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const [DIST, ASSETS] = [join(ROOT, "dist"), join(ROOT, "dist", "assets")];
const ORT = join(ROOT, "node_modules", "onnxruntime-web", "dist");
const NATIVE = ["onnxruntime-node", "sharp"];

const common = { absWorkingDir: ROOT, bundle: true, format: "esm", target: "es2022", logLevel: "warning" };

function buildEntry(platform) {
  const outfile = join(DIST, `${platform}.js`);
  return build({ ...common, platform, entryPoints: ["js/index.ts"], outfile, external: NATIVE });
}

function buildWorker(platform, name) {
  return build({
    ...common,
    ...pyodideBundling(platform),
    entryPoints: [`js/${platform}/worker.ts`],
    outfile: join(ASSETS, name),
    minify: true,
    external: NATIVE,
    // These builds of ONNX Runtime take their WebAssembly from the URLs that we give them.
    alias: {
      "onnxruntime-web/wasm": join(ORT, "ort.wasm.min.mjs"),
      "onnxruntime-web/webgpu": join(ORT, "ort.webgpu.min.mjs"),
    },
  });
}

/** The scripts end in `.js`, which every static host serves as JavaScript. */
async function copyOnnxRuntime() {
  await copyFile(join(ORT, "ort-wasm-simd-threaded.mjs"), join(ASSETS, "ort.js"));
  await copyFile(join(ORT, "ort-wasm-simd-threaded.wasm"), join(ASSETS, "ort.wasm"));
  await copyFile(join(ORT, "ort-wasm-simd-threaded.asyncify.mjs"), join(ASSETS, "ort-gpu.js"));
  const [source, packed] = [join(ORT, "ort-wasm-simd-threaded.asyncify.wasm"), join(ASSETS, "ort-gpu.bin")];
  const changed = (path) =>
    stat(path).then(
      ({ ctimeMs }) => ctimeMs,
      () => 0,
    );
  if ((await changed(packed)) < (await changed(source))) await writeFile(packed, gzipSync(await readFile(source)));
}

function writeDeclarations() {
  const tsc = join(ROOT, "node_modules", "typescript", "bin", "tsc");
  execFileSync(process.execPath, [tsc, "--project", "build/tsconfig.types.json"], { cwd: ROOT, stdio: "inherit" });
}

await mkdir(ASSETS, { recursive: true });
await Promise.all([
  buildRuntime(ASSETS),
  copyOnnxRuntime(),
  buildEntry("browser"),
  buildEntry("node"),
  buildWorker("browser", "worker.js"),
  buildWorker("node", "node-worker.js"),
]);
// Vite 7's dev server would pre-bundle the entry and lose its assets. It leaves a `.jsx` file alone.
await copyFile(join(DIST, "browser.js"), join(DIST, "browser.jsx"));
writeDeclarations();
