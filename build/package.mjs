/** Builds the npm package into `dist/`. Run it as `node build/package.mjs`. */

import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { copyFile, cp, mkdir, mkdtemp, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join, relative, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { gzip } from "node:zlib";
import { build } from "esbuild";
import { notices } from "./notices.mjs";
import { pyodideBundling } from "./pyodide-bundling.mjs";
import { buildRuntime } from "./runtime.mjs";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const [DIST, CACHE] = [join(ROOT, "dist"), join(ROOT, ".cache")];
const ORT = join(ROOT, "node_modules", "onnxruntime-web", "dist");

const common = {
  absWorkingDir: ROOT,
  bundle: true,
  format: "esm",
  target: "es2022",
  logLevel: "warning",
  metafile: true,
  external: ["onnxruntime-node", "sharp", "inlaid", "@huggingface/transformers"],
};

function buildEntry(source, platform, outfile) {
  return build({ ...common, platform, entryPoints: [source], outfile });
}

/** For Jest, and for versions of Node that cannot `require` an ES module. */
function buildCommonJs(source, outfile) {
  return build({
    ...common,
    platform: "node",
    format: "cjs",
    entryPoints: [source],
    outfile,
    supported: { "dynamic-import": false }, // Jest refuses it
    define: { "import.meta.url": "moduleUrl" },
    banner: { js: '"use strict";\nconst moduleUrl = require("node:url").pathToFileURL(__filename).href;' },
  });
}

function buildWorker(platform, outfile) {
  return build({
    ...common,
    ...pyodideBundling(platform),
    entryPoints: [`js/${platform}/worker.ts`],
    outfile,
    minify: true,
    banner: {
      js: "/*! Inlaid, Apache-2.0. The licences of the code in this file are in the package's licenses.txt. */",
    },
    // These builds of ONNX Runtime take their WebAssembly from the URLs that we give them.
    alias: {
      "onnxruntime-web/wasm": join(ORT, platform === "node" ? "ort.node.min.mjs" : "ort.wasm.min.mjs"),
      "onnxruntime-web/webgpu": join(ORT, platform === "node" ? "ort.node.min.mjs" : "ort.webgpu.min.mjs"),
    },
  });
}

/** webpack's minifier cannot parse a `.js` asset with a top-level `await`, and the only one here is for Node. */
async function copyForBrowsers(source, target) {
  const [before, after, ...more] = (await readFile(source, "utf8")).split(/if\(isNode\)isPthread=\(await [^;]*;/);
  if (after === undefined || more.length > 0) throw new Error(`${source} has changed: find its top-level await`);
  await writeFile(target, before + after);
}

/** The browser's scripts end in `.js`, which every static host serves as JavaScript. */
async function copyOnnxRuntime(assets) {
  await copyFile(join(ORT, "ort-wasm-simd-threaded.mjs"), join(assets, "node-ort.mjs"));
  await copyForBrowsers(join(ORT, "ort-wasm-simd-threaded.mjs"), join(assets, "ort.js"));
  await copyFile(join(ORT, "ort-wasm-simd-threaded.wasm"), join(assets, "ort.wasm"));
  await copyForBrowsers(join(ORT, "ort-wasm-simd-threaded.asyncify.mjs"), join(assets, "ort-gpu.js"));
  const { version } = JSON.parse(await readFile(join(ORT, "..", "package.json"), "utf8"));
  const [kept, packed] = [join(CACHE, `ort-gpu-${version}.bin`), join(assets, "ort-gpu.bin")];
  if (!existsSync(kept)) {
    await writeFile(packed, await promisify(gzip)(await readFile(join(ORT, "ort-wasm-simd-threaded.asyncify.wasm"))));
    await rename(packed, kept);
  }
  await copyFile(kept, packed);
}

async function writeDeclarations(folder) {
  const tsc = join(ROOT, "node_modules", "typescript", "bin", "tsc");
  const options = ["--project", "build/tsconfig.types.json", "--outDir", folder];
  await promisify(execFile)(process.execPath, [tsc, ...options], { cwd: ROOT });
  for (const name of await filesIn(folder)) {
    const text = await readFile(join(folder, name), "utf8");
    // The copy below is outside the package's scope, so it cannot import the package by name.
    const root = `"${"../".repeat(name.split(sep).length - 1)}index"`;
    const local = text.replaceAll('from "inlaid"', `from ${root}`);
    // Node's own resolution, which "nodenext" follows, needs each import's extension.
    await writeFile(join(folder, name), local.replace(/((?:from |import\()"\.[^"]*)"/g, '$1.js"'));
  }
  // Beside a manifest with no "type", TypeScript reads them as CommonJS. Turbopack would fail on `.d.cts` files.
  await cp(folder, `${folder}-cjs`, { recursive: true });
  await writeFile(join(`${folder}-cjs`, "package.json"), "{}\n");
}

async function filesIn(folder) {
  const entries = await readdir(folder, { recursive: true, withFileTypes: true });
  const files = entries.filter((entry) => entry.isFile());
  return files.map(({ parentPath, path, name }) => relative(folder, join(parentPath ?? path, name)));
}

/** Files change one whole file at a time, and only if they differ, so `dist/` can be in use during a build. */
async function publish(draft) {
  const names = await filesIn(draft);
  for (const name of names) {
    const [from, to] = [join(draft, name), join(DIST, name)];
    if (existsSync(to) && (await readFile(to)).equals(await readFile(from))) continue;
    await mkdir(dirname(to), { recursive: true });
    await rename(from, to);
  }
  for (const name of await filesIn(DIST)) if (!names.includes(name)) await rm(join(DIST, name), { force: true });
}

async function buildInto(draft) {
  const assets = join(draft, "assets");
  await mkdir(assets);
  const bundles = await Promise.all([
    buildEntry("js/index.ts", "browser", join(draft, "browser.js")),
    buildEntry("js/index.ts", "node", join(draft, "node.js")),
    buildEntry("js/transformers/index.ts", "neutral", join(draft, "transformers.js")),
    buildEntry("js/ai-sdk/index.ts", "neutral", join(draft, "ai-sdk.js")),
    buildCommonJs("js/index.ts", join(draft, "node.cjs")),
    buildCommonJs("js/transformers/index.ts", join(draft, "transformers.cjs")),
    buildCommonJs("js/ai-sdk/index.ts", join(draft, "ai-sdk.cjs")),
    buildWorker("browser", join(assets, "worker.js")),
    buildWorker("node", join(assets, "node-worker.js")),
  ]);
  await Promise.all([buildRuntime(assets), copyOnnxRuntime(assets), writeDeclarations(join(draft, "types"))]);
  // Vite 7's dev server would pre-bundle the entry and lose its assets. It leaves a `.jsx` file alone.
  await copyFile(join(draft, "browser.js"), join(draft, "browser.jsx"));
  const metafiles = bundles.map(({ metafile }) => metafile);
  await writeFile(join(assets, "licenses.txt"), await notices(ROOT, metafiles));
}

await mkdir(CACHE, { recursive: true });
const draft = await mkdtemp(join(CACHE, "package-"));
try {
  await buildInto(draft);
  await publish(draft);
} finally {
  await rm(draft, { recursive: true, force: true });
}
