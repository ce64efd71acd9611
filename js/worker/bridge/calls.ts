/** Runs one call in the Python core, doing what it asks of the host. `inlaid/bridge` is the other half. */

import type { Call, CallEvent, Outcome } from "../../api/protocol";
import { HostFailure } from "../host";
import { pack, unpack } from "./wire";

type Step = (task: number, packet: Uint8Array) => Uint8Array;

export interface Bridge {
  start: Step;
  resume: Step;
  heapBytes(): number;
}

/** What a task says when it stops. `spawned` and `woken` are the numbers of other tasks that can now run. */
type Message = { events: CallEvent[]; spawned: number[]; woken: number[] } & (
  | Outcome
  | { service: string; arguments: unknown[] }
  | { sleep: true }
);

export interface Context<T> {
  services: Record<string, (...given: never[]) => unknown>;
  signal: AbortSignal;
  emit(event: CallEvent): void;
  pause(): Promise<unknown>;
  /** Runs a task that the core has made for itself, such as a model's scheduler. */
  spawn(task: number): void;
  /** Called while the host still holds what the outcome refers to. */
  finish(outcome: Outcome): Promise<T>;
}

/** How long the worker may go without looking for a cancellation, or letting another call run. */
const BREATH_MS = 15;

const sleepers = new Map<number, () => void>();
let breath = 0;

function sleep(task: number, signal: AbortSignal | undefined): Promise<void> {
  return new Promise((resolve) => {
    const wake = () => {
      sleepers.delete(task);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    sleepers.set(task, wake);
    signal?.addEventListener("abort", wake);
    if (signal?.aborted) wake();
  });
}

/** With no `call`, the task is one that the core has spawned. */
export async function runTask<T>(bridge: Bridge, task: number, call: Call | null, context: Context<T>): Promise<T> {
  const { services, signal, emit, pause, spawn, finish } = context;
  breath = performance.now();
  let [sent, told] = [call ? bridge.start(task, pack(call)) : bridge.resume(task, pack({})), false];
  for (;;) {
    const [{ events, spawned, woken, ...message }, free] = unpack<Message>(sent);
    for (const event of events) emit(event);
    for (const other of spawned) queueMicrotask(() => spawn(other));
    for (const other of woken) sleepers.get(other)?.();
    if ("value" in message || "error" in message) return finish(message).finally(free);
    // The core is told of a cancellation once. What it asks for after that is its cleaning up.
    const wanted = () => !signal.aborted || told;
    let answer: object | undefined;
    if ("sleep" in message) {
      free();
      await sleep(task, told ? undefined : signal);
      if (wanted()) answer = {};
    } else {
      if (performance.now() - breath > BREATH_MS) {
        await pause();
        breath = performance.now();
      }
      try {
        if (wanted()) answer = { value: await services[message.service]?.(...(message.arguments as never[])) };
      } catch (error) {
        const failure = error instanceof HostFailure ? error : new HostFailure("host", String(error));
        if (wanted()) answer = { failure: [failure.kind, failure.detail] };
      }
    }
    told ||= !answer;
    const packet = pack(answer ?? { cancelled: true });
    // Only now, since the answer may be a view of a tensor that the request was the last to refer to.
    free();
    sent = bridge.resume(task, packet);
  }
}
