// A two-turn chat about a photo through OpenAI's Node client, which reads its address and key from the environment.
import { readFileSync } from "node:fs";
import OpenAI from "openai";

const [photo, first, second] = process.argv.slice(2);
const client = new OpenAI();
const model = (await client.models.list()).data[0].id;
const url = `data:image/png;base64,${readFileSync(photo, "base64")}`;
const content = [
  { type: "image_url", image_url: { url, detail: "low" } },
  { type: "text", text: first },
];
const messages = [{ role: "user", content }];
const options = { model, messages, max_completion_tokens: 16, max_image_tokens: 64 };

const whole = await client.chat.completions.create(options);
messages.push(whole.choices[0].message, { role: "user", content: second });
const stream = client.chat.completions.stream({ ...options, stream_options: { include_usage: true } });
console.log(JSON.stringify([whole, await stream.finalChatCompletion()]));
