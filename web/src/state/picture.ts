import type { ImagePart } from "inlaid";
import { preview } from "../painter";
import { changed } from "./changes";

let count = 0;

export class Picture {
  readonly id = ++count;
  /** The URL of a small copy. The model is always given the file itself. */
  preview: string | undefined;
  readonly previewed: Promise<void>;
  /** Why the model cannot take it. */
  problem: string | undefined;
  #released = false;

  constructor(
    readonly file: File,
    /** Whether it was attached with the switch on "Server". Any other goes there only with a question. */
    readonly forServer = false,
  ) {
    this.previewed = preview(file).then((small) => {
      if (small && !this.#released) this.preview = URL.createObjectURL(small);
      changed();
    });
  }

  get part(): ImagePart {
    return { type: "image", image: this.file };
  }

  release(): void {
    this.#released = true;
    if (this.preview) URL.revokeObjectURL(this.preview);
  }
}
