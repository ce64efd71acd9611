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
  limited_grey?: boolean;
  rare?: string;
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

/** In the code points of ITU-T H.273. */
export interface Colour {
  primaries: number;
  transfer: number;
  matrix: number;
  full_range: boolean;
}

/** A video frame before it is RGB: its planes one below the other, in `lines` of `stride` bytes. */
export interface Planes extends Size {
  data: Uint8Array;
  lines: number;
  stride: number;
  bits: number;
  subsampling: readonly [across: number, down: number];
  paired: boolean;
  colour: Colour;
  free(): void;
}

export interface ClipFile {
  format: string;
  aspect_in_bitstream: boolean;
  edit_lists: number[];
}

export interface Clip extends Size {
  track: number;
  pixel_aspect: [across: number, down: number];
  orientation: number;
  ticks: number[];
  time_base: [over: number, under: number];
}

/** One platform's decoders. None of them changes or detaches the bytes it is given. */
export interface Pictures {
  decode(file: Bytes, container: Container): Promise<Decoded>;
  probeVideo(bytes: Bytes, file: ClipFile): Promise<Clip>;
  frames(bytes: Bytes, file: ClipFile, indices: number[]): AsyncGenerator<Decoded | Planes>;
}
