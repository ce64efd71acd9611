/** Starts Python and runs one script, in a browser worker or in Node. */

import { type PythonAssets, startPython } from "../../../js/worker/bridge/python";

export async function run(assets: PythonAssets, script: string, load: (url: string) => Promise<Response>) {
  try {
    const python = await startPython(assets, load);
    python.globals.set("given", new Uint8Array([1, 2, 3]));
    return { result: python.runPython(script) };
  } catch (error) {
    return { error: (error as Error).message };
  }
}
