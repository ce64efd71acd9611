import type { Tensor } from "./tensor";

/** Rows of pixels with no padding: grey, grey and alpha, RGB or RGBA. */
export interface RawPixels {
  data: Uint8Array | Uint8ClampedArray;
  width: number;
  height: number;
  channels: 1 | 2 | 3 | 4;
}

/** A file: a URL, a path in Node, its bytes, a `Response`, or one of Node's file handles. */
export type FileSource = string | URL | Blob | ArrayBuffer | Uint8Array | Response | { readFile(): Promise<unknown> };

/** `ImageBitmapSource`, in a form that also compiles without the DOM's types. */
type Drawable = typeof globalThis extends { createImageBitmap(image: infer T, ...rest: never[]): unknown } ? T : never;

/** A picture: a file, anything that a canvas can draw, raw pixels, or a `(height, width, channels)` tensor. */
export type ImageSource = FileSource | Drawable | RawPixels | Tensor<"uint8">;

/** `"low"` holds a picture to 256 tokens, or to the model's minimum. */
export type Detail = "auto" | "low" | "high" | "original";

/** The most used of the settings that models' config files have. Any other goes in `imagesKwargs` or `videosKwargs`. */
interface ConfigSettings {
  size?: number | Record<string, number>;
  do_image_splitting?: boolean;
  do_pan_and_scan?: boolean;
  min_pixels?: number;
  max_pixels?: number;
  total_pixels?: number;
  fps?: number;
  num_frames?: number;
  max_frames?: number;
  do_sample_frames?: boolean;
}

type Camel<Name> = Name extends `${infer Head}_${infer Rest}` ? `${Head}${Capitalize<Camel<Rest>>}` : Name;

/** They may be spelled as in the files, or in camelCase. */
export type ModelSettings = ConfigSettings & { [Name in keyof ConfigSettings as Camel<Name>]: ConfigSettings[Name] };

interface Named {
  /** A name for the content. A later part may give the uuid alone, while the content is in the cache. */
  uuid?: string;
}

export interface TextPart {
  type: "text" | "input_text" | "output_text";
  text: string;
}

/** A picture of the caller's own. With no source, it takes the next of the `images`. */
export interface ImagePart extends Named, ModelSettings {
  type: "image";
  image?: ImageSource;
  url?: string;
  path?: string;
  base64?: string;
  detail?: Detail;
  /** For a tensor. The default is `"HWC"`. */
  layout?: "HWC" | "CHW";
}

/** OpenAI's forms. They are taken to come from a stranger: only `data:` URLs, unless `allowedHosts` names others. */
export interface ImageUrlPart extends Named {
  type: "image_url" | "input_image";
  image_url?: string | { url: string; detail?: Detail } | null;
  detail?: Detail;
}

/** A video file, or a list of frames with their `fps` or their `times` in seconds. */
export interface VideoPart extends Named, ModelSettings {
  type: "video";
  video?: FileSource | ImageSource[];
  url?: string;
  path?: string;
  base64?: string;
  times?: number[];
}

export interface VideoUrlPart extends Named {
  type: "video_url";
  video_url?: string | { url: string } | null;
}

/** A picture's ready-made `(tokens, hidden)` features, and its size where the layout depends on that. */
export interface EmbeddingsPart extends Named {
  type: "image_embeds";
  image_embeds: Tensor<"float32">;
  width?: number;
  height?: number;
}

export type Part = TextPart | ImagePart | ImageUrlPart | VideoPart | VideoUrlPart | EmbeddingsPart;

export interface Message {
  role: "system" | "developer" | "user" | "assistant" | "tool";
  content?: string | (Part | string)[] | null;
  /** Pictures for the image tags in `content`, or to go before it. */
  images?: (ImageSource | ImagePart)[];
  name?: string;
  tool_calls?: readonly ToolCall[];
  tool_call_id?: string;
  reasoning_content?: string | null;
}

/** Messages, or one instance as Vertex AI's `/predict` takes it, where the model's family has that form. */
export type Conversation = readonly Message[] | { prompt: string; base64_image: string };

export interface Progress {
  stage: "start" | "download" | "pixels" | "encode" | "prefill" | "reply" | "draw";
  /** Bytes of `file`, pictures, tiles, tokens or a batch's replies, by stage. */
  done: number;
  /** 0 for a download of unknown size. */
  total: number;
  file?: string;
  /** For a download, the bytes of all the load's files. The weights join the total together, after the settings. */
  overall?: { done: number; total: number };
}

export interface CallOptions {
  /** Rejects the call with the signal's reason. The object stays usable. */
  signal?: AbortSignal;
  onProgress?: (progress: Progress) => void;
}

/** What one request may hold. docs/api.md has the defaults. */
export interface Limits {
  imagePixels?: number;
  imageSide?: number;
  requestPixels?: number;
  outputBytes?: number;
  fileBytes?: number;
  items?: number;
  frames?: number;
  promptCharacters?: number;
  downloadSeconds?: number;
  perModality?: Record<string, number>;
}

export interface LoadOptions extends CallOptions {
  /** The bound on cached pixels, features and tokens. 0 turns caching off. The default is 256 MiB. */
  cacheBytes?: number;
  limits?: Limits;
  /** Python files that add model families. They are run, so name only your own. */
  families?: (string | URL)[];
  /** For a hub id: a branch, tag or commit. */
  revision?: string;
  /** For a gated model. It is sent only to the hub. */
  token?: string;
  /** The hub's address. In Node the default is `HF_ENDPOINT`. */
  endpoint?: string;
  /** Use only files that are in the download cache. */
  offline?: boolean;
  /** How long to wait for the model's server, and how often to ask again. The defaults are 10 s, 4 and 0.5 s. */
  network?: { timeout?: number; retries?: number; backoff?: number };
}

export type Device = "cpu" | "wasm" | "webgpu";
export type Dtype = "auto" | "fp32" | "fp16" | "int8" | "uint8" | "q8" | "q4" | "q4f16" | "bnb4";
/** The stem of a graph's file. Most models have these three. */
export type GraphName = "vision_encoder" | "embed_tokens" | "decoder_model_merged" | (string & {});

export interface EncoderOptions extends LoadOptions {
  /** `"auto"` takes the best device that works. Any other either runs there or fails. */
  device?: "auto" | Device;
  /** The weights to load, for all graphs or for each. The default suits the device. */
  dtype?: Dtype | Partial<Record<GraphName, Dtype>>;
}

/** An `inlaid serve` to turn to. Without one, nothing leaves the device. */
export interface Fallback {
  url: string | URL;
  apiKey?: string;
  /** Where calls run unless they say otherwise. With `"server"`, the local model loads only when a call asks for it. */
  runOn?: Place;
  /** How long the server may send nothing, before or during an answer, until the call fails. The default is 120. */
  silenceSeconds?: number;
}

/** `"auto"` is the device, and the server if that fails. `"split"` encodes on the server and writes on the device. */
export type Place = "auto" | "device" | "server" | "split";

export interface ModelOptions extends EncoderOptions {
  /** The bound on KV caches kept between calls. The default is `cacheBytes`. */
  kvCacheBytes?: number;
  /** The most replies that are written together. The default is 32. */
  maxBatchSize?: number;
  /** The bound on their KV caches. The default depends on the device. */
  batchBytes?: number;
  /** The most prompt tokens in one run, which bounds how long other replies wait. The default is 512. */
  prefillTokens?: number;
  fallback?: Fallback;
}

export interface MediaOptions extends CallOptions, ModelSettings {
  /** The most tokens that one picture may take. The most detailed plan within it is used. */
  maxImageTokens?: number;
  /** The longest prompt. The default is the model's context. */
  maxLength?: number;
  addSpecialTokens?: boolean;
  paddingSide?: "left" | "right";
  padding?: boolean | "longest" | "max_length";
  padToMultipleOf?: number;
  /** `false` leaves the pixel tensors out, and decodes nothing. */
  pixels?: boolean;
  /** `false` treats every part as a stranger's: only `data:` URLs and `allowedHosts`, never a local file. */
  trusted?: boolean;
  allowedHosts?: string[];
  /** `false` neither reads nor leaves any cache entry. */
  cache?: boolean;
  /** Calls with different salts share no cache entry and no uuid. */
  cacheSalt?: string;
  /** Any of the model's own settings, under its config files' names, for pictures or for video alone. */
  imagesKwargs?: Record<string, unknown>;
  videosKwargs?: Record<string, unknown>;
}

export interface ChatOptions extends MediaOptions {
  addGenerationPrompt?: boolean;
  /** Leave the last message open, for the model to go on with. */
  continueFinalMessage?: boolean;
  /** Drop the oldest whole turns of a prompt that is too long, in place of refusing it. */
  truncation?: boolean;
  images?: ImageSource | (ImageSource | ImagePart)[];
  /** The name of one of the model's chat templates. */
  chatTemplate?: string;
  /** Its arguments, beside `tools`. */
  chatTemplateKwargs?: Record<string, unknown>;
  tools?: readonly Tool[];
}

export interface ProcessOptions extends ChatOptions {
  /** Adds `labels`: the ids of the assistant's replies and their end tokens, and -100 elsewhere. */
  labels?: boolean;
  /** Adds `assistant_masks`, which is 1 on the same tokens. */
  returnAssistantTokensMask?: boolean;
}

/** The largest items to use, where the model would take larger ones. */
export interface DummyOptions extends MediaOptions {
  width?: number;
  height?: number;
  frames?: number;
}

export interface ApplyOptions extends MediaOptions {
  uuids?: Record<string, (string | null)[]>;
}

export interface DrawOptions
  extends Pick<
    GenerateOptions,
    "seed" | "doSample" | "temperature" | "topK" | "topP" | "minP" | "signal" | "onProgress"
  > {
  /** How closely the picture keeps to the prompt, from 1, which is no guidance. The default is 5. */
  guidanceScale?: number;
}

/** RGBA bytes, row by row: `new ImageData(data, width, height)` puts them on a canvas. */
export interface Drawing {
  width: number;
  height: number;
  data: Uint8ClampedArray<ArrayBuffer>;
}

/** OpenAI's forms, with OpenAI's spelling. */
export type ResponseFormat =
  | { type: "text" | "json_object" }
  | { type: "json_schema"; json_schema: { schema: object; name?: string; description?: string; strict?: boolean } };

type Validation<Output> = { value: Output; issues?: undefined } | { issues: readonly { message: string }[] };

/** A schema of any library that implements Standard JSON Schema, such as zod or ArkType. */
export interface StandardSchema<Output = unknown> {
  readonly "~standard": {
    readonly jsonSchema: { input(options: { target: "draft-2020-12" }): object };
    readonly validate?: (value: unknown) => Validation<Output> | Promise<Validation<Output>>;
  };
}

export interface Tool {
  type: "function";
  function: { name: string; description?: string; parameters?: object; strict?: boolean };
}

export interface GenerateOptions<Parsed = unknown> extends ChatOptions {
  /** The default is 512. */
  maxNewTokens?: number;
  minNewTokens?: number;
  /** The fewest tokens in prompt and reply together. */
  minLength?: number;
  /** Giving `temperature`, `topK`, `topP` or `minP` turns sampling on, unless this is `false`. */
  doSample?: boolean;
  temperature?: number;
  topK?: number;
  topP?: number;
  minP?: number;
  typicalP?: number;
  epsilonCutoff?: number;
  etaCutoff?: number;
  noRepeatNgramSize?: number;
  /** Runs of token ids that the reply never has. */
  badWordsIds?: number[][];
  suppressTokens?: number[];
  beginSuppressTokens?: number[];
  sequenceBias?: [ids: number[], bias: number][];
  forcedBosTokenId?: number;
  forcedEosTokenId?: number | number[];
  /** There is no beam search, so 1 is the only value. */
  numBeams?: 1;
  repetitionPenalty?: number;
  frequencyPenalty?: number;
  presencePenalty?: number;
  seed?: number;
  stop?: string | string[];
  stopTokenIds?: number[];
  /** `false` keeps special tokens in the text. */
  skipSpecialTokens?: boolean;
  /** What is added to the logits of these token ids, from -100 to 100. */
  logitBias?: Record<number, number>;
  logprobs?: boolean;
  /** How many of the likeliest tokens each log-probability lists, up to 20. It implies `logprobs`. */
  topLogprobs?: number;
  /** Holds the reply to JSON, whose value is the reply's `parsed`. Give at most one of this, `choices` and `regex`. */
  responseFormat?: ResponseFormat | StandardSchema<Parsed>;
  /** The reply is one of these texts. */
  choices?: readonly string[];
  /** The whole reply matches this pattern. */
  regex?: string;
  toolChoice?: "auto" | "none" | "required" | { type: "function"; function: { name: string } };
  parallelToolCalls?: boolean;
  /** For a model that can reason. `"none"` turns that off. */
  reasoningEffort?: string;
  /** Where this call runs, for a model that has a fallback. */
  runOn?: Place;
}

/** Where an item's tokens are in its row. */
export interface Placeholder {
  offset: number;
  length: number;
  /** Which of those tokens take features. `null` means all. */
  isEmbed: Tensor<"bool"> | null;
}

/** A modality's items, in order. */
export type ByModality<T> = Record<string, T[]>;

export interface Inputs<Dropped = number> {
  /** The model's inputs, by the reference's names. They are the caller's own, to change at will. */
  tensors: Record<string, Tensor>;
  placeholders: ByModality<Placeholder>;
  /** The row of the batch that each item is in. */
  rows: ByModality<number>;
  /** The same for the same content and options, in every runtime. */
  hashes: ByModality<string>;
  /** Whether each item's pixels came from the cache. */
  cached: ByModality<boolean>;
  /** Each item's own outputs: its share of the pixel tensor (a view), its grid, or its embeddings. */
  perItem: ByModality<Record<string, unknown>>;
  /** Each row's text before expansion, or `null` for a prompt given as ids. */
  prompts: (string | null)[];
  /** The indices of the messages that truncation left out. */
  dropped: Dropped[];
  /** For an encoder-decoder model, what the decoder starts from. */
  decoderInputIds: number[][] | null;
  /** Strings that end a reply. */
  stop: string[];
  /** Seconds, by stage. */
  timings: Record<string, number>;
  /** A copy of `(rows, tokens, hidden)` embeddings, with each item's features written at its placeholder. */
  merge(tokenEmbeddings: Tensor, features: Tensor[], modality?: string): Promise<Tensor>;
}

/** A token's log-probability, from the model's unprocessed logits. */
export interface Logprob {
  id: number;
  token: string;
  logprob: number;
  /** The token's bytes, which may be only a part of a character. */
  bytes: number[];
  /** The likeliest tokens at its place. */
  top: Logprob[];
}

export interface ToolCall {
  id: string;
  type: "function";
  /** `arguments` is JSON text. */
  function: { name: string; arguments: string };
}

/** A piece of the tool call at `index`. Only its first piece has the `id`, `type` and `name`. */
export interface ToolCallDelta {
  index: number;
  id?: string;
  type?: "function";
  function: { name?: string; arguments: string };
}

/** One token of a reply, and what became certain with it, which may be nothing. */
export interface TokenEvent {
  id: number;
  text: string;
  reasoning: string;
  toolCalls: ToolCallDelta[];
  logprob: Logprob | null;
}

export type OnToken = (event: TokenEvent) => void;

export interface Reply<Parsed = unknown> {
  text: string;
  tokenIds: number[];
  finishReason: "stop" | "length" | "tool_calls";
  /** The value of a reply that had a `responseFormat`, unless it was cut short. */
  parsed: Parsed | null;
  toolCalls: ToolCall[];
  /** What the model thought before it answered, apart from `text`. */
  reasoning: string | null;
  /** One for each of `tokenIds`, if they were asked for. */
  logprobs: Logprob[] | null;
  /** Where the reply was made otherwise than the model's generation config says. */
  notes: string[];
  promptTokens: number;
  /** How many of the prompt's tokens came from the KV cache. */
  cachedTokens: number;
  /** How many tiles went through the image encoder for this reply. */
  encodedTiles: number;
  /** The indices of the messages that truncation left out. */
  dropped: number[];
  /** Seconds by stage, and `firstToken` from the start of the work. */
  timings: Record<string, number>;
  /** What ran the language model, here or on the server. */
  device: string;
  ranOn: Exclude<Place, "auto">;
}

/** A reply's text, piece by piece. Leaving a `for await` early cancels the rest. */
export interface ReplyStream<Parsed = unknown> extends AsyncIterable<string> {
  readonly reply: Promise<Reply<Parsed>>;
  /** The same stream token by token, with reasoning, tool calls and log-probabilities. Read either this or the text. */
  events(): AsyncIterable<TokenEvent>;
}

/** One resized picture, and how it is cut up. */
export interface InspectedSheet {
  frame: number;
  width: number;
  height: number;
  /** The grid of tiles, or of the patches that make one token. */
  rows: number;
  columns: number;
  /** Left, top, width and height of what it shows, in the source's pixels. Padding reaches outside the source. */
  box: [number, number, number, number];
  /** `(height, width, 3)` levels, for an item's first 16 sheets. */
  pixels: Tensor<"uint8"> | null;
}

export interface InspectedItem {
  modality: string;
  hash: string;
  width: number;
  height: number;
  offset: number;
  length: number;
  /** How many of its tokens take features. */
  tokens: number;
  cached: boolean;
  sheets: InspectedSheet[];
}

/** What the model sees. */
export interface Inspection {
  family: string;
  length: number;
  /** The prompt, with each run of one token as one entry. `item` is an index into `items`. */
  tokens: { id: number; text: string; count: number; kind: "text" | "control" | "embed"; item: number | null }[];
  items: InspectedItem[];
  tensors: Record<string, { type: string; dims: number[] }>;
  dropped: number[];
  timings: Record<string, number>;
}
