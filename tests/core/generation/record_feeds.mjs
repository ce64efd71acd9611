// Reads a request from standard input, has stock transformers.js answer it, and prints what each graph was fed.
import { json } from "node:stream/consumers";
import * as transformers from "@huggingface/transformers";

const { folder, modelClass, inputs, steps } = await json(process.stdin);
transformers.env.allowRemoteModels = false;
const classes = { ...transformers };
const model = await classes[modelClass].from_pretrained(folder, { dtype: "fp32" });

const numbers = (tensor) => Array.from(tensor.data, Number);
const mapValues = (object, change) => Object.fromEntries(Object.entries(object).map(([k, v]) => [k, change(v)]));

const runs = [];
for (const session of Object.values(model.sessions)) {
  const run = session.run.bind(session);
  session.run = (feeds, ...rest) => {
    runs.push(mapValues(feeds, (tensor) => ({ type: tensor.type, dims: tensor.dims, data: numbers(tensor) })));
    return run(feeds, ...rest);
  };
}

const tensors = mapValues(
  inputs,
  ({ type, dims, data }) => new transformers.Tensor(type, type === "int64" ? data.map(BigInt) : data, dims),
);
const greedy = { max_new_tokens: steps, do_sample: false, num_beams: 1 };
const output = await model.generate({ ...tensors, ...greedy });
console.log(JSON.stringify({ runs, tokens: numbers(output).slice(-steps) }));
