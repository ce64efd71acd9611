import { Processor } from "./processor";
import { type Description, Remote } from "./remote";
import type { Tensor } from "./tensor";
import type { EncoderOptions, ImagePart, ImageSource, MediaOptions } from "./types";

export type Images = ImageSource | ImagePart | (ImageSource | ImagePart)[];

/** A model's image encoder alone, for callers with a decoder of their own. */
export class Encoder {
  /** Shares this object's cache. */
  readonly processor: Processor;
  readonly device: Description["device"];
  /** The weights that each graph runs with. */
  readonly dtypes: Description["dtypes"];
  /** Why each better device is not the one in use. */
  readonly deviceNotes: string[];
  readonly #remote: Remote;

  private constructor(remote: Remote) {
    this.#remote = remote;
    this.processor = new Processor(remote);
    ({ device: this.device, dtypes: this.dtypes, deviceNotes: this.deviceNotes } = remote.description);
  }

  /** Loads the encoder of an ONNX folder, such as `inlaid export` writes. `name` is as for `Processor`. */
  static async fromPretrained(name: string | URL, options: EncoderOptions = {}): Promise<Encoder> {
    return new Encoder(await Remote.load("Encoder", name, options));
  }

  /** Each picture's `(tokens, hidden)` features. They are kept for later calls. */
  encode(images: Images, options?: MediaOptions): Promise<Tensor<"float32">[]> {
    return this.#remote.call("encode", [images], options);
  }

  /** Frees its memory, and rejects its pending calls. */
  dispose(): Promise<void> {
    return this.#remote.dispose();
  }
}
