/** A pixel worker's own side: it runs pixel graphs on one thread, and holds outputs until they are taken. */

import type { Assets } from "../../api/protocol";
import { ARRAYS, bytesOf, type DataType, elementCount, type Tensor } from "../../api/tensor";
import { type Bytes, HostFailure } from "../host";
import type { System } from "../system";
import type { FromPixelWorker, Place, Run, ToPixelWorker } from "./orders";
import { discard } from "./pool";
import { createSession, forRuntime, inTurn, type Session, warmUp } from "./sessions";
import { keepBinary } from "./wasm";

const PAGE_BYTES = 4096;

const sessions = new Map<string, Session>();
const outputs = new Map<number, Tensor["data"]>();

export async function answer(system: System, message: ToPixelWorker): Promise<void> {
  const reply = await carryOut(system, message).catch(
    (error): FromPixelWorker => ({
      failure: error instanceof HostFailure ? [error.kind, error.detail] : ["runtime", String(error)],
    }),
  );
  const moved = [reply.made?.buffer, reply.parcel].filter((thing) => thing !== undefined);
  system.post(reply, moved);
}

async function carryOut(system: System, { order, assets, binary }: ToPixelWorker): Promise<FromPixelWorker> {
  if (binary) keepBinary(assets.ortWasm, binary);
  if ("run" in order) return run(system, assets, order.run);
  if ("warm" in order) await warmUp(system, assets, null);
  else if ("make" in order) outputs.set(order.make, make(order.type, order.dims, order.ones));
  else if ("write" in order) write(order.write, order.into);
  else {
    const number = "take" in order ? order.take : order.drop;
    const { buffer } = bytesOf(output(number));
    outputs.delete(number);
    if ("take" in order) return { parcel: system.wrap(buffer) };
    discard([buffer]);
  }
  return {};
}

function output(number: number): Tensor["data"] {
  const data = outputs.get(number);
  if (!data) throw new HostFailure("runtime", "a pixel worker stopped while it held a tensor");
  return data;
}

function make(type: DataType, dims: number[], ones: [number, number][]): Tensor["data"] {
  const data = new ARRAYS[type](elementCount(dims));
  for (const [start, stop] of ones) data.fill((type === "int64" ? 1n : 1) as never, start, stop);
  // Writing to each page has the system map it now, while the picture is still being decoded.
  const bytes = bytesOf(data);
  if (ones.length === 0) for (let at = 0; at < bytes.length; at += PAGE_BYTES) bytes[at] = 0;
  return data;
}

async function run(system: System, assets: Assets, { graph, feeds, into }: Run): Promise<FromPixelWorker> {
  const { ort, session } = sessions.get(graph.key) ?? (await createSession(system, assets, graph.model, {}, null));
  sessions.set(graph.key, { ort, session });
  const { out } = await inTurn(ort, () => session.run(forRuntime(ort, feeds)));
  const made = bytesOf(out?.data as Bytes);
  discard(Object.values(feeds).map(({ data }) => data.buffer));
  if (!(into && outputs.has(into[0]))) return { made };
  write(made, into);
  return {};
}

function write(made: Bytes, [number, start]: Place): void {
  const target = output(number);
  bytesOf(target).set(made, start * target.BYTES_PER_ELEMENT);
  discard([made.buffer]);
}
