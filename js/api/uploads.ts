/**
 * Finds the files in a conversation, and writes them as a server can take them. The server checks all the rest.
 * Which key of which part holds a source is the core's to say, in `tables.json`.
 */

import { platform } from "#platform";
import { InputError } from "./errors";
import { isA } from "./portable";
import tables from "./tables.json";
import { elementCount, isTensor, type Tensor } from "./tensor";
import type { ChatOptions, Conversation } from "./types";

type Fields = Record<string, unknown>;
/** `forms` has each key that may hold the source, and how a string there is read. */
type Syntax = { kind: string; forms: Record<string, string> };
type Change = (part: Fields, syntax: Syntax) => Promise<unknown>;

const PARTS = new Map<unknown, Syntax>(Object.entries(tables.parts));
/** The forms in which a string names something of the caller's own, which only this side can read. */
const OWN_FORMS = ["any", "url", "path"];

const isFields = (value: unknown): value is Fields => isA(value, "Object") && !isTensor(value);
const isBinary = (value: unknown) => ArrayBuffer.isView(value) || isA(value, "Blob", "File", "ImageBitmap");

/** A copy of a portable conversation and its options, with `change` applied to each part that can hold a file. */
export async function mapParts<Options extends ChatOptions>(
  conversation: Conversation,
  options: Options,
  change: Change,
): Promise<[Conversation, Options]> {
  const inPart = (part: unknown) => {
    const syntax = isFields(part) && PARTS.get(part.type);
    return syntax ? change(part as Fields, syntax) : part;
  };
  const inList = (image: unknown) => inPart({ type: "image", ...(isFields(image) ? image : { image }) });
  const list = (images: unknown) => (images == null ? undefined : Promise.all([images].flat().map(inList)));
  const inMessage = async (message: unknown) => {
    if (!isFields(message)) return message;
    const content = Array.isArray(message.content) ? await Promise.all(message.content.map(inPart)) : message.content;
    return { ...message, content, images: await list(message.images) };
  };
  const messages = Array.isArray(conversation) ? await Promise.all(conversation.map(inMessage)) : conversation;
  return [messages as Conversation, { ...options, images: await list(options.images) }];
}

/** The keys that hold a part's source. */
export function sourceKeys(part: Fields, { forms }: Syntax): string[] {
  return Object.keys(forms).filter((key) => part[key] != null);
}

/** Whether there is a tensor of anything but pixels in it, such as features. No server takes one. */
export function hasFeatures(value: unknown): boolean {
  if (isTensor(value)) return value.type !== "uint8";
  return (Array.isArray(value) || isFields(value)) && Object.values(value).some(hasFeatures);
}

/** A request as JSON, which would otherwise turn a file in the wrong place into `{}`. */
export function asJson(request: object): string {
  return JSON.stringify(request, (key, value) => {
    if (isBinary(value)) throw new InputError("invalid_source", `a server takes no file or tensor under "${key}"`);
    return typeof value === "bigint" ? Number(value) : value;
  });
}

/** Turns a part's source into `data:` URLs. A stranger's URL or path is left as it is, for the server to judge. */
export function uploader(trusted: boolean, read: (url: URL) => Promise<Blob>): Change {
  async function upload(source: unknown, planar: boolean): Promise<unknown> {
    const several = isTensor(source) && source.dims.length === 4 ? frames(source) : source;
    if (Array.isArray(several)) return Promise.all(several.map((frame) => upload(frame, planar)));
    let file: Blob;
    if (typeof source === "string" && trusted && !/^\s*data:/i.test(source)) {
      file = await read(platform.locate(source, false) as URL);
    } else if (isTensor(source)) file = await platform.png(interleaved(source as Tensor<"uint8">, planar));
    else if (isA<ImageBitmap>(source, "ImageBitmap")) file = await platform.png(source);
    else if (isBinary(source)) file = new Blob([source as BlobPart]);
    else return source;
    return `data:;base64,${await platform.base64(file)}`;
  }

  return async (part, syntax) => {
    const [key = "", ...others] = sourceKeys(part, syntax);
    if (others.length > 0 || !OWN_FORMS.includes(syntax.forms[key] ?? "")) return part;
    const { [key]: source, ...rest } = part;
    try {
      return { ...rest, [syntax.kind]: await upload(source, part.layout === "CHW") };
    } catch (error) {
      if (error instanceof InputError) throw error;
      throw new InputError("invalid_source", `a picture could not be read: ${(error as Error).message}`);
    }
  };
}

function frames({ type, dims: [count = 0, ...dims], data }: Tensor): Tensor[] {
  const size = elementCount(dims);
  const frame = (n: number) => ({ type, dims, data: data.subarray(n * size, (n + 1) * size) }) as Tensor;
  return Array.from({ length: count }, (_, n) => frame(n));
}

/** As `(height, width, 4)`, which every PNG writer takes. */
function interleaved({ dims, data }: Tensor<"uint8">, planar: boolean): Tensor<"uint8"> {
  const [height = 0, width = 0, channels = 1] = planar ? [dims[1], dims[2], dims[0]] : dims;
  if (channels > 4 || height * width * channels !== data.length) throw new Error(`its shape is (${dims.join(", ")})`);
  const [pixelStep, channelStep] = planar ? [1, width * height] : [channels, 1];
  const from = [...(channels > 2 ? [0, 1, 2] : [0, 0, 0]), ...(channels % 2 ? [] : [channels - 1])];
  const rgba = new Uint8Array(width * height * 4).fill(255);
  for (const [to, channel] of from.entries()) {
    for (let at = 0; at < width * height; at++)
      rgba[4 * at + to] = data[at * pixelStep + channel * channelStep] as number;
  }
  return { type: "uint8", dims: [height, width, 4], data: rgba };
}
