// The same conversations through OpenAI's client and the AI SDK, in both protocols, with their defaults.
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";
import { zodResponseFormat, zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

const { baseURL, model, picture, scripts } = JSON.parse(process.argv[2]);
const City = z.object({ city: z.string() });
const user = (content) => ({ role: "user", content });
const client = new OpenAI({ baseURL, apiKey: "unused" });
const weather = { name: "weather", parameters: z.toJSONSchema(City), strict: true };

async function chat() {
  const messages = [
    user([
      { type: "image_url", image_url: { url: picture } },
      { type: "text", text: scripts.hello },
    ]),
  ];
  const { completions } = client.chat;
  const whole = await completions.create({ model, messages });
  const streamed = await completions.stream({ model, messages }).finalContent();
  const response_format = zodResponseFormat(City, "city");
  const parsed = await completions.parse({ model, messages: [user(scripts.city)], response_format });
  const [history, tools] = [[user(scripts.call)], [{ type: "function", function: weather }]];
  const message = await completions.stream({ model, messages: history, tools }).finalMessage();
  history.push(message, { role: "tool", tool_call_id: message.tool_calls[0].id, content: scripts.result });
  return {
    text: whole.choices[0].message.content,
    streamed,
    parsed: parsed.choices[0].message.parsed,
    arguments: JSON.parse(message.tool_calls[0].function.arguments),
    answer: (await completions.create({ model, messages: history, tools })).choices[0].message.content,
  };
}

async function responses() {
  const input = [
    user([
      { type: "input_image", image_url: picture },
      { type: "input_text", text: scripts.hello },
    ]),
  ];
  const whole = await client.responses.create({ model, input });
  let streamed = "";
  for await (const event of client.responses.stream({ model, input })) streamed += event.delta ?? "";
  const text = { format: zodTextFormat(City, "city") };
  const parsed = await client.responses.parse({ model, input: scripts.city, text });
  const [history, tools] = [[user(scripts.call)], [{ type: "function", ...weather }]];
  const { output } = await client.responses.stream({ model, input: history, tools }).finalResponse();
  history.push(...output, { type: "function_call_output", call_id: output.at(-1).call_id, output: scripts.result });
  return {
    text: whole.output_text,
    streamed,
    parsed: parsed.output_parsed,
    arguments: JSON.parse(output.at(-1).arguments),
    answer: (await client.responses.create({ model, input: history, tools })).output_text,
  };
}

async function aiSdk(model) {
  const messages = [
    user([
      { type: "image", image: picture },
      { type: "text", text: scripts.hello },
    ]),
  ];
  const whole = await generateText({ model, system: "Be brief.", messages });
  let streamed = "";
  const followUp = [...messages, ...whole.response.messages, user(scripts.hello)];
  for await (const piece of streamText({ model, messages: followUp }).textStream) streamed += piece;
  const parsed = await streamText({ model, prompt: scripts.city, output: Output.object({ schema: City }) }).output;
  const tools = { weather: tool({ inputSchema: City, execute: async () => scripts.result }) };
  const trip = streamText({ model, prompt: scripts.call, tools, stopWhen: stepCountIs(2) });
  const [first] = await trip.steps;
  return { text: whole.text, streamed, parsed, arguments: first.toolCalls[0].input, answer: await trip.text };
}

const provider = createOpenAI({ baseURL, apiKey: "unused" });
const outcomes = [await chat(), await responses(), await aiSdk(provider(model)), await aiSdk(provider.chat(model))];
console.log(JSON.stringify(outcomes));
