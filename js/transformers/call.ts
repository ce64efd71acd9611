/** A processor's call. Each of transformers.js's processors has its own order of arguments, so their types decide. */

import { RawImage, type Processor as Stock, Tensor } from "@huggingface/transformers";
import type { ApplyOptions, Tensor as Data, Message, Processor, RawPrompt } from "inlaid";

type Options = Record<string, unknown>;

interface Given {
  text?: RawPrompt;
  messages?: Message[];
  images: unknown[];
  options: Options;
}

export function exactCall(stock: Stock, inlaid: Processor): (...given: unknown[]) => Promise<Record<string, Tensor>> {
  const stockCall = stock._call.bind(stock);
  const settings = () => Object.entries(stock.image_processor ?? {});
  const loaded = new Map(settings().map(([name, value]) => [name, JSON.stringify(value)]));
  // Given no text, some processors write a prompt and others leave that to the app.
  let probe: Promise<object> | undefined;
  async function defaultText(): Promise<"" | null> {
    probe ??= stockCall(new RawImage(new Uint8Array(12), 2, 2, 3)).catch(() => ({}));
    return "input_ids" in (await probe) ? "" : null;
  }

  return async (...given) => {
    const { text, messages, images, options } = sort(given);
    // A batch is always padded, and a prompt is never cut through a picture.
    const { images: listed, chat_template = "default", padding, truncation, return_row_col_info, ...rest } = options;
    const image = [images, listed ?? messages?.map((message) => message.images ?? []) ?? []].flat(3);
    const chat = { tokenize: false, add_generation_prompt: true, chat_template };
    const rendered = messages && (stock.tokenizer?.apply_chat_template(messages as never, chat as never) as unknown);
    const prompt = (rendered as string | undefined) ?? text ?? (await defaultText());
    const chosen = {
      // Apps change settings by assigning to the image processor.
      ...Object.fromEntries(settings().filter(([name, value]) => JSON.stringify(value) !== loaded.get(name))),
      ...(messages && { add_special_tokens: false }), // the template writes them
      padding_side: stock.tokenizer?.padding_side,
      ...rest,
    } as ApplyOptions;
    const { tensors, decoderInputIds } = await inlaid.apply(prompt, image.length > 0 ? { image } : {}, chosen);
    // transformers.js's encoder-decoder models put the features before the text, and want no places kept for them.
    if (decoderInputIds && prompt !== null) Object.assign(tensors, (await inlaid.apply(prompt, {}, chosen)).tensors);
    return Object.fromEntries(Object.entries(tensors).map(([name, tensor]) => [name, convert(name, tensor)]));
  };
}

function sort(given: unknown[]): Given {
  const sorted: Given = { images: [], options: {} };
  for (const value of given) {
    const first = [value].flat(2)[0];
    if (first == null) continue;
    if (typeof first === "string") sorted.text = value as RawPrompt;
    else if (Array.isArray(value) && "role" in (first as object)) sorted.messages = value;
    else if (Object.getPrototypeOf(value) === Object.prototype) Object.assign(sorted.options, value);
    else sorted.images.push(value);
  }
  return sorted;
}

function convert(name: string, { type, data, dims }: Data): Tensor {
  if (name !== "pixel_attention_mask") return new Tensor(type, data, dims);
  // ONNX graphs take this mask as bool, where transformers gives integers.
  const words = new Uint32Array(data.buffer, data.byteOffset, data.byteLength / 4);
  const mask = new Uint8Array(data.length);
  for (let index = 0; index < mask.length; index++) mask[index] = words[2 * index] as number;
  return new Tensor("bool", mask, dims);
}
