import { readFile } from "node:fs/promises";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";
import { run } from "./start";

if (isMainThread) {
  const worker = new Worker(new URL(import.meta.url), { workerData: JSON.parse(process.argv[2]) });
  worker.on("message", (answer) => console.log(JSON.stringify(answer)));
} else {
  const load = async (path: string) => new Response(await readFile(path));
  parentPort?.postMessage(await run(workerData.assets, workerData.script, load));
}
