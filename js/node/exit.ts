/**
 * ONNX Runtime aborts the whole process if its thread is stopped in the middle of a call, as `process.exit` and an
 * uncaught error would do. So an exiting program waits for the call in progress, and the worker starts no other.
 */

import type { Runtime } from "../worker/system";

const [CALLS, EXITING] = [0, 1];
/** In case the worker has died during a call. */
const LONGEST_WAIT_MS = 30_000;

export const createGate = () => new Int32Array(new SharedArrayBuffer(8));

/** For the main thread, as it exits. */
export function close(gate: Int32Array): void {
  Atomics.store(gate, EXITING, 1);
  for (let calls = Atomics.load(gate, CALLS); calls > 0; calls = Atomics.load(gate, CALLS)) {
    if (Atomics.wait(gate, CALLS, calls, LONGEST_WAIT_MS) === "timed-out") return;
  }
}

/** For the worker: loads the library, and sends its calls through the gate. */
export async function loadThrough(gate: Int32Array, load: () => Promise<Runtime>): Promise<Runtime> {
  async function through<T>(call: () => Promise<T>): Promise<T> {
    Atomics.add(gate, CALLS, 1);
    try {
      if (!Atomics.load(gate, EXITING)) return await call();
    } finally {
      Atomics.sub(gate, CALLS, 1);
      Atomics.notify(gate, CALLS);
    }
    return new Promise(() => {});
  }
  const { InferenceSession, Tensor } = await through(load);
  async function create(...given: Parameters<typeof InferenceSession.create>) {
    const session = await through(() => InferenceSession.create(...given));
    const [run, release] = [session.run.bind(session), session.release.bind(session)];
    return Object.assign(session, {
      run: (...feeds: Parameters<typeof run>) => through(() => run(...feeds)),
      release: () => through(release),
    });
  }
  return { Tensor, InferenceSession: { create } } as Runtime;
}
