// Writes alt text for each picture in a folder, as JSON Lines. It needs `inlaid` and `zod`.
//
//   inlaid export HuggingFaceTB/SmolVLM-256M-Instruct models/smolvlm
//   node examples/alt-text.mjs models/smolvlm photos > alt.jsonl

import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { InputError, Model } from "inlaid";
import { z } from "zod";

const AT_ONCE = 8;
const AltText = z.object({ alt: z.string().min(1).max(125), hasPeople: z.boolean() });

const [name, folder] = process.argv.slice(2);
if (!folder) throw new Error("usage: node alt-text.mjs MODEL FOLDER");
const files = (await readdir(folder)).filter((file) => /\.(avif|gif|jpe?g|png|webp)$/i.test(file)).values();
const model = await Model.fromPretrained(name);

async function describe(file) {
  const content = [{ type: "image", path: join(folder, file) }, "Write alt text for this picture as JSON."];
  try {
    const reply = await model.generate([{ role: "user", content }], { responseFormat: AltText, maxImageTokens: 64 });
    return reply.parsed ?? { error: "the reply was cut short" };
  } catch (error) {
    if (error instanceof InputError) return { error: error.message }; // a bad file does not stop the others
    throw error;
  }
}

// These loops share one list of files. The model writes the replies to calls that overlap as one batch.
await Promise.all(
  Array.from({ length: AT_ONCE }, async () => {
    for (const file of files) console.log(JSON.stringify({ file, ...(await describe(file)) }));
  }),
);
