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

type Message = { events: CallEvent[] } & (Outcome | { service: string; arguments: unknown[] });

export interface Context<T> {
  services: Record<string, (...given: never[]) => unknown>;
  signal: AbortSignal;
  emit(event: CallEvent): void;
  pause(): Promise<unknown>;
  /** Called while the host still holds what the outcome refers to. */
  finish(outcome: Outcome): Promise<T>;
}

/** How long the worker may go without looking for a cancellation, or letting another call run. */
const BREATH_MS = 15;

export async function runCall<T>(bridge: Bridge, task: number, call: Call, context: Context<T>): Promise<T> {
  const { services, signal, emit, pause, finish } = context;
  let [sent, breath, told] = [bridge.start(task, pack(call)), performance.now(), false];
  for (;;) {
    const [{ events, ...message }, free] = unpack<Message>(sent);
    for (const event of events) emit(event);
    if (!("service" in message)) return finish(message).finally(free);
    if (performance.now() - breath > BREATH_MS) {
      await pause();
      breath = performance.now();
    }
    let answer: object | undefined;
    // The core is told once. What it asks for after that is its cleaning up.
    if (!signal.aborted || told) {
      try {
        answer = { value: await services[message.service]?.(...(message.arguments as never[])) };
      } catch (error) {
        const failure = error instanceof HostFailure ? error : new HostFailure("host", String(error));
        if (!signal.aborted || told) answer = { failure: [failure.kind, failure.detail] };
      }
    }
    told ||= !answer;
    free();
    sent = bridge.resume(task, pack(answer ?? { cancelled: true }));
  }
}
