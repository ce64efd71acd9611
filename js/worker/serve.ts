/** The worker's life: start Python, then run calls as they come. */

import type { Assets, Call, CallEvent, Location, Outcome, ToWorker } from "../api/protocol";
import { type Bridge, runTask } from "./bridge/calls";
import { startPython } from "./bridge/python";
import { type Delivery, deliver } from "./bridge/results";
import { Held, heldCount } from "./bridge/wire";
import type { ToPixelWorker } from "./graphs/orders";
import { answer } from "./graphs/pixel-worker";
import { PixelWorkers } from "./graphs/pixel-workers";
import { Folder, type Watch } from "./loading/folder";
import { Blobs } from "./media/blobs";
import { services } from "./services";
import type { System } from "./system";

type Emscripten = { _module: { HEAP8: Int8Array } };

const failure = (name: string, code: string, message: string): Delivery => ({ error: { name, code, message } });

/** Returns the handler for the worker's messages. */
export function serve(system: System): (message: ToWorker | ToPixelWorker) => void {
  const running = new Map<
    number,
    { target: number; controller: AbortController; blobs: Blobs; ended: Promise<unknown> }
  >();
  let setup: { assets: Assets; base: string; bridge: Promise<Bridge>; pixelWorkers: PixelWorkers };

  async function startBridge(assets: Assets): Promise<Bridge> {
    const python = await startPython(assets, system.asset);
    const { start, resume } = python.pyimport("inlaid.bridge");
    return { start, resume, heapBytes: () => (python as unknown as Emscripten)._module.HEAP8.length };
  }

  /** With no `call`, the task is one that the core has spawned. */
  async function run(task: number, call: Call | null, blobs: Blobs, signal: AbortSignal): Promise<Delivery> {
    const emit = (event: CallEvent) => system.post({ task, event }, []);
    const watch: Watch = { signal, report: (progress) => emit({ progress }) };
    const loading = call?.method === "load";
    if (loading) {
      call.arguments[1] = new Held(new Folder(system, call.arguments[1] as Location));
      call.arguments.push(system.pixelWorkers);
      watch.report({ stage: "start", done: 0, total: 1 });
    }
    let bridge: Bridge;
    try {
      bridge = await setup.bridge;
    } catch (error) {
      return failure("Fatal", "asset", (error as Error).message);
    }
    if (loading) watch.report({ stage: "start", done: 1, total: 1 });
    if (call?.method === "memory") return { value: { pythonHeap: bridge.heapBytes(), held: heldCount() } };
    const finish = async (outcome: Outcome) =>
      "error" in outcome
        ? outcome
        : deliver(outcome.value, setup.pixelWorkers).catch((error) => failure("InlaidError", "runtime", error.detail));
    const context = {
      services: services(system, setup.assets, setup.pixelWorkers, { base: setup.base, blobs }, watch),
      signal,
      emit,
      pause: system.pause,
      spawn,
      finish,
    };
    // The bridge catches every Python exception, so anything thrown here has broken the interpreter itself.
    return runTask(bridge, task, call, context).catch((error) =>
      failure("Fatal", "worker_died", `Inlaid's worker stopped: ${error}`),
    );
  }

  async function spawn(task: number): Promise<void> {
    const { signal } = new AbortController();
    const delivery = await run(task, null, new Blobs(undefined, () => {}, signal), signal);
    if ("error" in delivery) system.post({ task, error: delivery.error }, []);
  }

  async function handle(task: number, { blobs: standIns, ...call }: Call): Promise<void> {
    const { method, target } = call;
    const others = method === "dispose" ? [...running.values()].filter((other) => other.target === target) : [];
    for (const other of others) other.controller.abort("disposed");
    const controller = new AbortController();
    const { signal } = controller;
    const blobs = new Blobs(standIns, (read) => system.post({ task, read }, []), signal);
    // An object's calls hold parts of it, so it is disposed of once they have ended.
    const ended = Promise.all(others.map((other) => other.ended)).then(() => run(task, call, blobs, signal));
    if (method !== "dispose") running.set(task, { target, controller, blobs, ended });
    let delivery = await ended;
    if (signal.reason === "disposed") delivery = failure("InlaidError", "disposed", "this object has been disposed");
    running.delete(task);
    const { transfer = [], ...outcome } = delivery;
    system.post({ task, ...outcome }, transfer);
    if (method === "load" && "value" in outcome) setup.pixelWorkers.warm();
  }

  return (message) => {
    if ("order" in message) answer(system, message);
    else if ("assets" in message) {
      setup = {
        ...message,
        bridge: startBridge(message.assets),
        pixelWorkers: new PixelWorkers(system, message.assets),
      };
      setup.bridge.catch(() => {}); // each call reports it
    } else if ("abort" in message) running.get(message.task)?.controller.abort();
    else if ("read" in message) running.get(message.task)?.blobs.receive(message.read, message.bytes);
    else handle(message.task, message.call);
  };
}
