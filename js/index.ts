/** Exact inputs for vision-language models. Importing this does nothing: a worker starts with the first load. */

export { Encoder, type Images } from "./api/encoder";
export { InlaidError, InputError } from "./api/errors";
export { Model } from "./api/model";
export { Processor, type RawPrompt } from "./api/processor";
export type { DataType, Tensor } from "./api/tensor";
export type * from "./api/types";
