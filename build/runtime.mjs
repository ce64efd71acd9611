/** Builds the Python runtime that the npm package carries. */

import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { copyFile, mkdir, mkdtemp, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { unzipSync, zipSync } from "fflate";
import { loadPyodide, version } from "pyodide";

/** The file name of each asset, under its name in `PythonAssets`. */
const PYTHON_ASSETS = { interpreter: "python.wasm", libraries: "python-libraries.bin", core: "python-core.bin" };

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const CACHE = join(ROOT, ".cache", "runtime");
const PYODIDE = dirname(fileURLToPath(import.meta.resolve("pyodide")));
const REQUIREMENTS = join(ROOT, "build", "runtime-requirements.txt");
const LICENSES = join(ROOT, "build", "licenses", "python");
const COMPILER = ["bytecode.py", "shipped.py", "trimming.py"];
const CORE_FILE = /^inlaid\/((__init__|errors)\.py|(bridge|core|families|prompt)\/.*\.(py|onnx))$/;

/** Writes `PYTHON_ASSETS` and their licences into `outDir`. Only the first build is slow. */
export async function buildRuntime(outDir) {
  const wheels = await cached("wheels", [await readFile(REQUIREMENTS)], downloadWheels);
  const recipe = await Promise.all([...COMPILER, "runtime.mjs"].map((name) => readFile(join(ROOT, "build", name))));
  const libraries = await cached("libraries", [wheels, ...recipe], (folder) => buildLibraries(wheels, folder));
  await mkdir(outDir, { recursive: true });
  await copyFile(join(PYODIDE, "pyodide.asm.wasm"), join(outDir, PYTHON_ASSETS.interpreter));
  await copyFile(join(libraries, "libraries.bin"), join(outDir, PYTHON_ASSETS.libraries));
  await writeFile(join(outDir, PYTHON_ASSETS.core), pack(await compileCore(libraries)));
  await writeFile(join(outDir, "python-licenses.txt"), await licenses(wheels));
}

/** A folder that `fill` makes once for these inputs. It appears only when whole, so builds may overlap or be stopped. */
async function cached(name, inputs, fill) {
  const folder = join(CACHE, `${name}-${digest(version, ...inputs)}`);
  if (existsSync(folder)) return folder;
  await mkdir(CACHE, { recursive: true });
  const draft = await mkdtemp(join(CACHE, "draft-"));
  try {
    await fill(draft);
    await rename(draft, folder);
  } catch (error) {
    await rm(draft, { recursive: true, force: true });
    if (!existsSync(folder)) throw error;
  }
  return folder;
}

function digest(...parts) {
  return parts
    .reduce((hash, part) => hash.update(part), createHash("sha256"))
    .digest("hex")
    .slice(0, 16);
}

async function downloadWheels(folder) {
  const { info } = JSON.parse(await readFile(join(PYODIDE, "pyodide-lock.json"), "utf8"));
  const local = join(ROOT, ".venv", "bin", "python");
  const options = [
    ...["--quiet", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:", "--require-hashes"],
    `--python-version=${info.python}`,
    `--platform=pyemscripten_${info.abi_version}_wasm32`,
    "--platform=manylinux2014_x86_64",
    `--requirement=${REQUIREMENTS}`,
    `--dest=${folder}`,
  ];
  execFileSync(existsSync(local) ? local : "python3", ["-m", "pip", "download", ...options], { stdio: "inherit" });
}

async function buildLibraries(wheels, folder) {
  const { python, compiler } = await startCompiler();
  const archives = [join(PYODIDE, "python_stdlib.zip"), ...(await readdir(wheels)).map((name) => join(wheels, name))];
  for (const archive of archives) {
    for (const [path, data] of Object.entries(unzipSync(await readFile(archive)))) {
      python.FS.mkdirTree(dirname(`/sources/${path}`));
      if (!path.endsWith("/")) python.FS.writeFile(`/sources/${path}`, data);
    }
  }
  const files = compiler.compile_libraries("/sources").toJs({ dict_converter: Object.fromEntries });
  await writeFile(join(folder, "libraries.bin"), pack(files));
  await writeFile(join(folder, "stdlib.zip"), zipSync(files, { level: 0 }));
}

/** Inlaid's own files. Each module's bytecode is kept, so that a build compiles only what was edited. */
async function compileCore(libraries) {
  const source = join(ROOT, "py");
  const entries = await readdir(source, { recursive: true });
  const files = {};
  let started;
  for (const path of entries.map((entry) => entry.replaceAll(sep, "/")).sort()) {
    if (!CORE_FILE.test(path)) continue;
    const data = await readFile(join(source, path));
    if (!path.endsWith(".py")) {
      files[path] = data;
      continue;
    }
    const folder = await cached("module", [libraries, path, data], async (draft) => {
      started ??= await startCompiler(join(libraries, "stdlib.zip"));
      await writeFile(join(draft, "pyc"), started.compiler.compile_source(data.toString(), path).toJs());
    });
    files[`${path}c`] = await readFile(join(folder, "pyc"));
  }
  return files;
}

/** Pyodide with `bytecode.py` imported. It starts several times sooner from a standard library of bytecode. */
async function startCompiler(stdLibURL) {
  const python = await loadPyodide({ stdLibURL });
  for (const name of COMPILER) python.FS.writeFile(name, await readFile(join(ROOT, "build", name)));
  return { python, compiler: python.pyimport("bytecode") };
}

/** The interpreter's licences, which its npm package lacks, and those in the wheels. */
async function licenses(wheels) {
  const texts = {};
  for (const name of (await readdir(LICENSES)).sort()) texts[name] = await readFile(join(LICENSES, name));
  for (const name of (await readdir(wheels)).sort()) {
    const filter = (file) => /\.dist-info\/licenses\/.*[^/]$/.test(file.name);
    Object.assign(texts, unzipSync(await readFile(join(wheels, name)), { filter }));
  }
  return Object.entries(texts)
    .map(([name, text]) => `===== ${name} =====\n\n${Buffer.from(text)}`)
    .join("\n\n");
}

/**
 * A zip of stored files, gzipped as a whole: smaller than a deflated zip, and inflated natively by the host.
 * The files end in `.bin` because some servers would tell the browser to inflate a `.gz` itself.
 */
function pack(files) {
  return gzipSync(zipSync(files, { level: 0, mtime: new Date(2000, 0) }), { level: 9 });
}
