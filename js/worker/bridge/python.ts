/** Starts Python from the assets that `build/runtime.mjs` makes. Bundle this file with its `pyodideBundling`. */

import { unzipSync } from "fflate";
import { type Lockfile, loadPyodide, type PyodideAPI } from "pyodide";
import createModule from "pyodide/pyodide.asm.mjs";
import { info } from "pyodide/pyodide-lock.json";

/** The URL of each asset. */
export interface PythonAssets {
  /** `python.wasm` */
  interpreter: string;
  /** `python-libraries.bin`: the standard library, numpy and jinja2. */
  libraries: string;
  /** `python-core.bin`: Inlaid's own modules. */
  core: string;
}

type Files = Record<string, Uint8Array>;
type Instantiated = (instance: WebAssembly.Instance, module: WebAssembly.Module) => void;

const MODULES = "/modules";

/** Loads the three assets at once and starts an interpreter that can import Inlaid. Errors name the asset at fault. */
export async function startPython(assets: PythonAssets, load: (url: string) => Promise<Response>): Promise<PyodideAPI> {
  async function read<T>(url: string, parse: (response: Response) => Promise<T>): Promise<T> {
    const response = await load(url);
    try {
      if (!response.ok) throw new Error(`status ${response.status}`);
      return await parse(response);
    } catch (cause) {
      const advice = "Check that it is served whole and unchanged, with no fallback page in its place.";
      throw new Error(`${url} is not the file that Inlaid shipped (${cause}). ${advice}`, { cause });
    }
  }
  const archives = Promise.all([read(assets.libraries, unpack), read(assets.core, unpack)]);
  const interpreter = read(assets.interpreter, compile);
  const [python] = await Promise.all([boot(interpreter, archives), interpreter, archives]);
  return python;
}

async function compile(response: Response): Promise<WebAssembly.Module> {
  // Streaming compiles during the download and lets a browser cache the machine code, but insists on this type.
  return response.headers.get("content-type") === "application/wasm"
    ? WebAssembly.compileStreaming(response)
    : WebAssembly.compile(await response.arrayBuffer());
}

async function unpack(response: Response): Promise<Files> {
  const zip = new Response(response.body?.pipeThrough(new DecompressionStream("gzip")));
  return unzipSync(new Uint8Array(await zip.arrayBuffer()));
}

/** Pyodide drops errors from its hooks and then waits for ever, so each hook reports to `reject` itself. */
function boot(interpreter: Promise<WebAssembly.Module>, archives: Promise<Files[]>): Promise<PyodideAPI> {
  return new Promise((resolve, reject) => {
    async function instantiate(imports: WebAssembly.Imports, done: Instantiated) {
      // The two imports that Pyodide's loader would have added: how its C code marks a failed JavaScript call.
      const failure = Symbol();
      Object.assign(imports.env ?? {}, {
        Jsv_GetError_import: () => failure,
        JsvError_Check: (value: unknown) => value === failure,
      });
      const module = await interpreter;
      done(await WebAssembly.instantiate(module, imports), module);
    }
    loadPyodide({
      indexURL: "/",
      lockFileContents: { info, packages: {} } as Lockfile,
      env: { PYTHONPATH: MODULES },
      stdout() {},
      stderr() {},
      // After a failure this stays pending, or Python would start with no files and complain on the console.
      fsInit: (files) => new Promise((ready) => archives.then((all) => ready(install(files, all))).catch(reject)),
      createPyodideModule: (settings) =>
        createModule({
          ...settings,
          instantiateWasm: (imports, done) => instantiate(imports, done).catch(reject),
        }),
    }).then(resolve, reject);
  });
}

function install(files: PyodideAPI["FS"], archives: Files[]): void {
  for (const [name, data] of archives.flatMap((archive) => Object.entries(archive))) {
    const path = `${MODULES}/${name}`;
    files.mkdirTree(path.slice(0, path.lastIndexOf("/")));
    files.writeFile(path, data, { canOwn: true });
  }
}
