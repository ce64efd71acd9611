/** The licence notices of the npm packages whose code is in the bundles. */

import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";

/** Packages that are published without their licence, and the file under `build/` that has it. */
const SUPPLIED = {
  "onnxruntime-common": "licenses/onnxruntime.txt",
  "onnxruntime-web": "licenses/onnxruntime.txt",
  pyodide: "licenses/python/pyodide.txt",
};

const HEADING = `The files in this folder contain the packages below. Each one's source is on npm, under the name and
version given, and in its repository. python-licenses.txt covers the Python interpreter and its libraries.`;

/** Fails for a package with no licence text, so that a new dependency cannot ship without one. */
export async function notices(root, metafiles) {
  const inputs = metafiles.flatMap(({ outputs }) => Object.values(outputs).flatMap((out) => Object.keys(out.inputs)));
  const folders = new Set(inputs.flatMap((path) => path.match(/^.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []));
  const sections = await Promise.all([...folders].sort().map((folder) => notice(root, join(root, folder))));
  return [HEADING, ...sections].join("\n\n");
}

async function notice(root, folder) {
  const { name, version, license, repository } = JSON.parse(await readFile(join(folder, "package.json"), "utf8"));
  const own = (await readdir(folder)).filter((file) => /^(licen[cs]e|notice|copying)/i.test(file)).sort();
  const paths = name in SUPPLIED ? [join(root, "build", SUPPLIED[name])] : own.map((file) => join(folder, file));
  if (paths.length === 0) throw new Error(`${name} is bundled but has no licence file: add one in build/notices.mjs`);
  const texts = await Promise.all(paths.map((path) => readFile(path, "utf8")));
  return [`===== ${name} ${version} (${license}) =====\n${repository?.url ?? repository ?? ""}`, ...texts].join("\n\n");
}
