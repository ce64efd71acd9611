/** The model in one place. `device.ts` and `server.ts` have what differs between the two. */

import type { CallOptions, GenerateOptions, ImagePart, InputError, Message, Model, OnToken, Reply } from "inlaid";
import { isRefusal } from "../advice";
import { changed } from "./changes";
import type { Picture } from "./picture";
import { culprit, type Prompt } from "./prompt";

export type Place = "device" | "server";
export type EncodeOptions = CallOptions & { maxImageTokens: number | undefined };

export abstract class Runner {
  abstract readonly place: Place;
  /** Why it can take no question now. */
  failure: unknown;
  /** Seconds of encoding for each image token, once that has been measured. */
  pace: number | undefined;
  /** The pictures that this place cannot take. The other one may. */
  readonly refusals = new WeakMap<Picture, InputError>();

  abstract get ready(): boolean;
  abstract load(): Promise<Model>;
  abstract dispose(): void;

  /** Encodes a picture, and notes the pace unless the features may have come from a cache. */
  abstract encodePart(part: ImagePart, options: EncodeOptions): Promise<void>;
  /** A reply to messages of which nothing is worth keeping, such as a camera's frame. */
  abstract glance(messages: Message[], options: GenerateOptions): Promise<Reply>;
  protected abstract write(prompt: Prompt, options: GenerateOptions, onToken: OnToken): Promise<Reply>;

  /** The model keeps the features, so a question about the picture finds them ready. */
  async encode(picture: Picture, options: EncodeOptions): Promise<void> {
    try {
      await picture.copied;
      await this.encodePart({ type: "image", image: picture.file, uuid: this.uuidOf(picture) }, options);
    } catch (error) {
      this.blame(picture, error);
      throw error;
    }
  }

  async answer(prompt: Prompt, options: GenerateOptions, onToken: OnToken): Promise<Reply> {
    try {
      return await this.write(prompt, options, onToken);
    } catch (error) {
      this.blame(culprit(error, prompt), error);
      throw error;
    }
  }

  blame(picture: Picture | undefined, error: unknown): void {
    if (!picture || !isRefusal(error)) return;
    this.refusals.set(picture, error);
    changed();
  }

  protected uuidOf(_: Picture): string | undefined {
    return undefined;
  }
}

export async function streamed(model: Model, messages: Message[], options: GenerateOptions, onToken: OnToken) {
  const stream = model.stream(messages, options);
  for await (const event of stream.events()) onToken(event);
  return stream.reply;
}
