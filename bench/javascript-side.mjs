/** The JavaScript contenders, for Node and for a page. They have the methods of `python_side.py`. */

const inNode = typeof process !== "undefined";
const PEER = inNode ? new URL("../.cache/transformers.js/node_modules", import.meta.url) : "/peer";
const files = new Map();
const seconds = (start) => (performance.now() - start) / 1000;

async function read(name) {
  if (!files.has(name)) {
    const bytes = inNode ? (await import("node:fs/promises")).readFile(name) : (await fetch(name)).arrayBuffer();
    files.set(name, new Blob([await bytes]));
  }
  return files.get(name);
}

function withMedia(messages) {
  const part = async (given) => (given.type === "image" ? { ...given, image: await read(given.image) } : given);
  return Promise.all(
    messages.map(async ({ role, content }) => ({ role, content: await Promise.all(content.map(part)) })),
  );
}

const parts = (messages, type) =>
  messages.flatMap(({ content }) => content.filter((p) => p.type === type).map((p) => p[type]));

export class Inlaid {
  constructor(inlaid) {
    this.inlaid = inlaid;
  }

  async open(folder, _family, cached) {
    const old = this.processor;
    this.processor = await this.inlaid.Processor.fromPretrained(folder, cached ? {} : { cacheBytes: 0 });
    await old?.dispose();
  }

  async process(given, options) {
    const messages = await withMedia(given);
    const start = performance.now();
    const { timings } = await this.processor.process(messages, { maxLength: 1e9, ...options });
    return { seconds: seconds(start), decode: timings.decode ?? 0 };
  }

  async fill(given, options) {
    const { tensors } = await this.processor.process(await withMedia(given), { maxLength: 1e9, ...options });
    const start = performance.now();
    for (const { data } of Object.values(tensors)) new Float32Array(data.byteLength / 4).fill(1);
    return seconds(start);
  }

  async load(folder, dtype, device, families) {
    const start = performance.now();
    this.model = await this.inlaid.Model.fromPretrained(folder, { dtype, device, families });
    return seconds(start);
  }

  async answer(given, tokens, cacheSalt) {
    const messages = await withMedia(given);
    const start = performance.now();
    const stream = this.model.stream(messages, { maxNewTokens: tokens, minNewTokens: tokens, cacheSalt });
    let first;
    for await (const _ of stream.events()) first ??= seconds(start);
    return { first, seconds: seconds(start), text: (await stream.reply).text };
  }
}

export class Transformers {
  async #locate(folder) {
    this.library ??= await import(`${PEER}/@huggingface/transformers/dist/transformers.${inNode ? "node.mjs" : "js"}`);
    const { env } = this.library;
    if (inNode) return folder;
    Object.assign(env, {
      allowRemoteModels: false,
      allowLocalModels: true,
      useBrowserCache: false,
      useWasmCache: false,
    });
    // Its default is half as many threads as Inlaid takes.
    const wasm = `${PEER}/onnxruntime-web/dist/ort-wasm-simd-threaded.asyncify`;
    const wasmPaths = { mjs: `${wasm}.mjs`, wasm: `${wasm}.wasm` };
    Object.assign(env.backends.onnx.wasm, { numThreads: Math.min(navigator.hardwareConcurrency, 4), wasmPaths });
    return new URL(folder).pathname;
  }

  async open(folder, family) {
    const path = await this.#locate(folder);
    [this.processor, this.family] = [await this.library.AutoProcessor.from_pretrained(path), family];
  }

  async #inputs(messages) {
    const start = performance.now();
    const pictures = await Promise.all(parts(messages, "image").map((blob) => this.library.RawImage.fromBlob(blob)));
    const [decode, { processor, family }, [words]] = [seconds(start), this, parts(messages, "text")];
    if (pictures.length === 0) return [processor.tokenizer(words), decode];
    if (family === "Janus") {
      const content = "<image_placeholder>\n".repeat(pictures.length) + words;
      return [await processor([{ role: "user", content }], { images: pictures }), decode];
    }
    if (family === "PaliGemma") return [await processor(pictures, "<image>".repeat(pictures.length) + words), decode];
    if (family === "Florence-2") return [await processor(pictures, words), decode];
    const text = processor.apply_chat_template(messages, { add_generation_prompt: true });
    return [await (family === "LLaVA-1.5" ? processor(pictures, text) : processor(text, pictures)), decode];
  }

  async process(given) {
    const messages = await withMedia(given);
    const start = performance.now();
    const [, decode] = await this.#inputs(messages);
    return { seconds: seconds(start), decode };
  }

  async load(folder, dtype, device) {
    const start = performance.now();
    const path = await this.#locate(folder);
    const loading = this.library.AutoModelForVision2Seq.from_pretrained(path, { dtype, device });
    [this.model] = await Promise.all([loading, this.open(folder, "SmolVLM")]);
    return seconds(start);
  }

  async #generate(start, inputs, tokens) {
    const times = [];
    const streamer = { put: () => times.push(seconds(start)), end() {} };
    const lengths = { max_new_tokens: tokens, min_new_tokens: tokens };
    this.last = await this.model.generate({ ...inputs, ...lengths, streamer, return_dict_in_generate: true });
    const text = this.processor.tokenizer.decode(this.last.sequences.tolist()[0].slice(-tokens));
    return { first: times[1], seconds: times.at(-1), text }; // the prompt is put first
  }

  async answer(given, tokens) {
    const messages = await withMedia(given);
    const start = performance.now();
    return this.#generate(start, (await this.#inputs(messages))[0], tokens);
  }

  /** Goes on from the last answer with its KV cache passed by hand, and no picture processed again. */
  goOn(words, tokens) {
    const [start, { cat, ones }] = [performance.now(), this.library];
    const added = this.processor.tokenizer(
      `<end_of_utterance>\nUser: ${words}<end_of_utterance>\nAssistant:`,
    ).input_ids;
    const ids = cat([this.last.sequences, added], 1);
    const inputs = { input_ids: ids, attention_mask: ones(ids.dims), past_key_values: this.last.past_key_values };
    return this.#generate(start, inputs, tokens);
  }
}
