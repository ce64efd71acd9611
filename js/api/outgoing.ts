/** The media of one call, on their way to the worker. */

import { isA } from "./portable";
import type { Call } from "./protocol";
import { isTensor } from "./tensor";

const known = new WeakMap<Blob, number>();
let count = 0;

export class Outgoing {
  readonly blobs: NonNullable<Call["blobs"]> = new Map();
  readonly transfer: ArrayBuffer[] = [];
  readonly #lent = new Map<number, Blob>();

  /**
   * What to post for one of `portable`'s media. Its copies move. A `Blob` stays here until the worker asks for its
   * bytes: in Node, reading a file's `Blob` on another thread aborts the process.
   */
  readonly add = (media: unknown): unknown => {
    const data = isTensor(media) ? media.data : media;
    if (ArrayBuffer.isView(data)) this.transfer.push(data.buffer as ArrayBuffer);
    if (!isA<Blob>(media, "Blob", "File")) return media;
    const [standIn, serial] = [new Blob(), known.get(media) ?? ++count];
    known.set(media, serial);
    this.#lent.set(serial, media);
    this.blobs.set(standIn, { serial, size: media.size });
    return standIn;
  };

  /** A blob's bytes, or undefined if its file has been moved or changed. */
  async read(serial: number): Promise<ArrayBuffer | undefined> {
    return this.#lent
      .get(serial)
      ?.arrayBuffer()
      .catch(() => undefined);
  }
}
