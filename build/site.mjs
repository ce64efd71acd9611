/**
 * Builds the demo into `web/dist/`, from the built package.
 * Run it as `node build/site.mjs [--model ID_OR_URL] [--title NAME] [--megabytes N] [--server URL]`.
 */

import { existsSync } from "node:fs";
import { cp, rm, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { build } from "esbuild";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const SITE = join(ROOT, "web", "dist");

// Cloudflare Pages and Netlify read this file. Isolation lets WebAssembly use threads.
const HEADERS = `/*
  Cross-Origin-Opener-Policy: same-origin
  Cross-Origin-Embedder-Policy: require-corp
`;

/** The page loads the package's own files. An import map would say the same, but is an inline script to a CSP. */
const packageAsBuilt = {
  name: "inlaid",
  setup(bundler) {
    bundler.onResolve({ filter: /^inlaid$/ }, () => ({ path: "./inlaid/browser.js", external: true }));
  },
};

const copy = (from, to, filter) => cp(join(ROOT, from), join(SITE, to), { recursive: true, filter });

const { values: settings } = parseArgs({
  options: {
    model: { type: "string", default: "./model/" },
    title: { type: "string" },
    megabytes: { type: "string" },
    server: { type: "string" },
  },
});
if (!existsSync(join(ROOT, "dist", "browser.js"))) {
  console.error("The package is not built: run `node build/package.mjs` first.");
  process.exit(1);
}

await rm(SITE, { recursive: true, force: true });
await build({
  absWorkingDir: ROOT,
  entryPoints: { main: "web/src/main.ts", painter: "web/src/painter/worker.ts", style: "web/styles/index.css" },
  outdir: SITE,
  bundle: true,
  format: "esm",
  target: "es2022",
  minify: true,
  sourcemap: true,
  plugins: [packageAsBuilt],
  logLevel: "warning",
});
await copy("web/index.html", "index.html");
await copy("web/icon.svg", "icon.svg");
await copy("dist/browser.js", "inlaid/browser.js");
await copy("dist/assets", "inlaid/assets", (path) => !basename(path).startsWith("node-"));
await copy("tests/data/photos", "samples", (path) => !path.endsWith(".md"));
await copy("tests/data/photos/CREDITS.md", "samples/CREDITS.txt"); // browsers download Markdown, and show text
await writeFile(join(SITE, "settings.json"), `${JSON.stringify({ server: null, ...settings }, null, 2)}\n`);
await writeFile(join(SITE, "_headers"), HEADERS);
