/** Finds the pictures in a conversation, and writes one as a server can take it. The server checks all the rest. */

import { platform } from "#platform";
import { InputError } from "./errors";
import { isA } from "./portable";
import { isTensor, type Tensor } from "./tensor";
import type { ChatOptions, Conversation, ImagePart, MediaOptions, Message, Part } from "./types";

type Change = (part: ImagePart) => Promise<Part>;

const SOURCES = ["image", "url", "path", "base64", "image_url", "uuid"];

/** A copy of a portable conversation and its options, with `change` applied to each picture, written as a part. */
export async function mapPictures<Options extends ChatOptions>(
  conversation: Conversation,
  options: Options,
  change: Change,
): Promise<[Message[], Options]> {
  const inContent = (part: unknown) => {
    const isPicture = ["image", "image_url", "input_image"].includes((part as Part)?.type);
    return isPicture && SOURCES.some((key) => key in (part as Part)) ? change(part as ImagePart) : part;
  };
  const inList = (image: unknown) => {
    const isPart = typeof image === "object" && image !== null && SOURCES.some((key) => key in image);
    return change(isPart ? { type: "image", ...image } : ({ type: "image", image } as ImagePart));
  };
  const list = (images: unknown) => (images == null ? undefined : Promise.all([images].flat().map(inList)));
  if (!Array.isArray(conversation)) throw new InputError("invalid_message", "for the server, give a list of messages");
  const messages = conversation.map(async (message: Message) => ({
    ...message,
    content: Array.isArray(message?.content) ? await Promise.all(message.content.map(inContent)) : message?.content,
    images: await list(message?.images),
  }));
  return [(await Promise.all(messages)) as Message[], { ...options, images: await list(options.images) }];
}

/** The part with its picture as base64. A stranger's URL or path is left as it is, for the server to refuse. */
export async function uploadable(part: ImagePart, { trusted, signal }: MediaOptions): Promise<Part> {
  const { image, url, path, layout, ...rest } = part;
  const source = image ?? url ?? path;
  if (source === undefined || (typeof source === "string" && (trusted === false || /^\s*data:/i.test(source))))
    return part;
  let file: Blob;
  try {
    if (typeof source === "string") file = await platform.read(platform.locate(source, false) as URL, signal);
    else if (isTensor(source)) file = await platform.png(interleaved(source as Tensor<"uint8">, layout));
    else file = isA<ImageBitmap>(source, "ImageBitmap") ? await platform.png(source) : new Blob([source as BlobPart]);
  } catch (error) {
    signal?.throwIfAborted();
    throw new InputError("invalid_source", `a picture could not be read: ${(error as Error).message}`);
  }
  return { ...rest, base64: await platform.base64(file) };
}

/** As `(height, width, 4)`, which every PNG writer takes. */
function interleaved({ dims, data }: Tensor<"uint8">, layout?: string): Tensor<"uint8"> {
  const [height = 0, width = 0, channels = 1] = layout === "CHW" ? [dims[1], dims[2], dims[0]] : dims;
  const [pixelStep, channelStep] = layout === "CHW" ? [1, width * height] : [channels, 1];
  const from = [...(channels > 2 ? [0, 1, 2] : [0, 0, 0]), ...(channels % 2 ? [] : [channels - 1])];
  const rgba = new Uint8Array(width * height * 4).fill(255);
  for (const [to, channel] of from.entries()) {
    for (let at = 0; at < width * height; at++)
      rgba[4 * at + to] = data[at * pixelStep + channel * channelStep] as number;
  }
  return { type: "uint8", dims: [height, width, 4], data: rgba };
}
