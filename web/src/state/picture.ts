import type { ImagePart, VideoPart } from "inlaid";
import { preview } from "../painter";
import { changed } from "./changes";

/** Inlaid refuses a larger file, so there is no point in copying one. */
const LARGEST_COPY = 512 << 20;

/** A picture may be in the draft, in a turn or behind Undo. Its URL lives for as long as any of them has it. */
const urls = new FinalizationRegistry<string>((url) => URL.revokeObjectURL(url));

/** An attached picture or video. */
export class Picture {
  readonly kind: "image" | "video";
  /** The URL of a small copy, or of the video. The model is always given the file itself. */
  preview: string | undefined;
  readonly previewed: Promise<void>;
  /** Resolves once `file` is the page's own copy, which outlives the one on disk. */
  readonly copied: Promise<void>;

  constructor(
    public file: File,
    /** Whether it was attached with the switch on "Server". Any other goes there only with a question. */
    readonly forServer = false,
    readonly id = crypto.getRandomValues(new Uint32Array(3)).join("-"),
  ) {
    this.kind = file.type.startsWith("video/") ? "video" : "image";
    this.copied = this.#copy().catch(() => {}); // the model then refuses the file, by name
    this.previewed = this.copied.then(() => this.#preview());
  }

  get part(): ImagePart | VideoPart {
    return this.kind === "video" ? { type: "video", video: this.file } : { type: "image", image: this.file };
  }

  async #copy(): Promise<void> {
    const { name, type, size } = this.file;
    if (size <= LARGEST_COPY) this.file = new File([await new Response(this.file.stream()).blob()], name, { type });
  }

  async #preview(): Promise<void> {
    const shown = this.kind === "video" ? this.file : await preview(this.file);
    if (!shown) return;
    this.preview = URL.createObjectURL(shown);
    urls.register(this, this.preview);
    changed();
  }
}
