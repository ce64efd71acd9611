/** What the Python core asks of JavaScript. `py/inlaid/core/host/` documents each service. */

/** A file's bytes. They always sit in a plain, unshared buffer. */
export type Bytes = Uint8Array<ArrayBuffer>;

/** A service could not do its job. The core turns `kind` and `detail` into the message that callers see. */
export class HostFailure extends Error {
  constructor(
    readonly kind: string,
    readonly detail = "",
  ) {
    super(`${kind}: ${detail}`);
  }
}

export interface Size {
  width: number;
  height: number;
}

/** What the core has read in a picture file's structure. */
export interface Container extends Size {
  format: string;
  edits: [start: number, end: number, filler: Uint8Array][];
  frame?: [left: number, top: number, width: number, height: number];
  spare_channel?: boolean;
  premultiplied?: boolean;
}

/** A picture as its decoder leaves it: `width` and `height` are those of `data`, before `orientation`. */
export interface Decoded {
  data: Uint8Array;
  width: number;
  height: number;
  channels: 1 | 2 | 3 | 4;
  /** Whether the last channel is straight alpha that may be below 255. Otherwise a fourth channel is padding. */
  alpha: boolean;
  /** The EXIF orientation, 1 to 8, that is still to be applied. */
  orientation: number;
  /** Whether the colours are in the order BGR. */
  blueFirst?: boolean;
  /** Gives up the memory of `data`, once the core has done with it. */
  free?(): void;
}

export interface Clip extends Size {
  orientation: number;
  times: number[];
}

/** One platform's decoders. None of them changes or detaches the bytes it is given. */
export interface Pictures {
  decode(file: Bytes, container: Container): Promise<Decoded>;
  probeVideo(file: Bytes, format: string): Promise<Clip>;
  frames(file: Bytes, format: string, indices: number[]): AsyncGenerator<Decoded>;
}
