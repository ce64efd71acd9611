/** What an app does with transformers.js. `library` is that, or Inlaid's drop-in for it. */

export function describe(inputs) {
  const tensors = Object.entries(inputs).filter(([, value]) => value.dims);
  return Object.fromEntries(tensors.map(([name, { type, dims, data }]) => [name, { type, dims, data }]));
}

export async function chat(library, folder, photo, loading, options, maxNewTokens) {
  const { AutoProcessor, AutoModelForImageTextToText, Tensor, TextStreamer, load_image } = library;
  const processor = await AutoProcessor.from_pretrained(folder);
  const model = await AutoModelForImageTextToText.from_pretrained(folder, loading);
  const content = [{ type: "image" }, { type: "text", text: "What is this?" }];
  const text = processor.apply_chat_template([{ role: "user", content }], { add_generation_prompt: true });
  const inputs = await processor(text, [await load_image(photo)], options);

  let streamed = "";
  const streamer = new TextStreamer(processor.tokenizer, {
    skip_prompt: true,
    skip_special_tokens: true,
    callback_function: (piece) => {
      streamed += piece;
    },
  });
  const output = await model.generate({ ...inputs, max_new_tokens: maxNewTokens, do_sample: false, streamer });
  const reply = output.slice(null, [inputs.input_ids.dims.at(-1), null]);
  await model.dispose();
  await processor.inlaid?.dispose();
  return {
    tensors: describe(inputs),
    allTheirs: Object.values(inputs).every((tensor) => tensor instanceof Tensor),
    tokens: Array.from(reply.data, Number),
    text: processor.batch_decode(reply, { skip_special_tokens: true })[0],
    streamed,
  };
}
