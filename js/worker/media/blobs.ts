/** One call's `Blob`s, whose bytes stay with the caller until they are needed. */

import type { Call } from "../../api/protocol";
import { type Bytes, HostFailure } from "../host";

export class Blobs {
  readonly #reads = new Map<number, Promise<Bytes>>();
  readonly #waiting = new Map<number, (bytes?: ArrayBuffer) => void>();

  constructor(
    readonly standIns: Call["blobs"],
    private readonly ask: (serial: number) => void,
    private readonly signal: AbortSignal,
  ) {
    // A caller that has cancelled answers no more.
    signal.addEventListener("abort", () => {
      for (const serial of this.#waiting.keys()) this.receive(serial);
    });
  }

  read(serial: number): Promise<Bytes> {
    const read = this.#reads.get(serial) ?? this.#fetch(serial);
    this.#reads.set(serial, read);
    return read;
  }

  receive(serial: number, bytes?: ArrayBuffer): void {
    this.#waiting.get(serial)?.(bytes);
  }

  async #fetch(serial: number): Promise<Bytes> {
    this.signal.throwIfAborted();
    this.ask(serial);
    const bytes = await new Promise<ArrayBuffer | undefined>((resolve) => this.#waiting.set(serial, resolve));
    if (!bytes) throw new HostFailure("denied", "a file that has been moved or changed");
    return new Uint8Array(bytes);
  }
}
