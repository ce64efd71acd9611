// Usage: node generate.mjs FOLDER DTYPE. Prints what transformers.js feeds the model and the tokens it gets back.
import { AutoModelForImageTextToText, AutoProcessor, env, RawImage } from "@huggingface/transformers";

const [folder, dtype] = process.argv.slice(2);
env.allowRemoteModels = false;
const processor = await AutoProcessor.from_pretrained(folder);
const model = await AutoModelForImageTextToText.from_pretrained(folder, dtype === "default" ? {} : { dtype });

const levels = Uint8ClampedArray.from({ length: 90 * 60 * 3 }, (_, index) => (index * index) % 251);
const image = new RawImage(levels, 90, 60, 3);
const prompt = "<image>What is this?";
const inputs = await (model.config.model_type === "llava" ? processor(image, prompt) : processor(prompt, [image]));
const output = await model.generate({ ...inputs, max_new_tokens: 8, do_sample: false });

const numbers = (tensor) => Array.from(tensor.data, Number);
const { input_ids: ids, pixel_values: pixels } = inputs;
const reply = numbers(output).slice(ids.size);
console.log(JSON.stringify({ ids: numbers(ids), pixels: numbers(pixels), shape: pixels.dims, reply }));
