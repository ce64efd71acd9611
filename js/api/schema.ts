/** A `responseFormat` from a schema library such as zod, through the Standard Schema interfaces. */

import { InlaidError, InputError } from "./errors";
import type { GenerateOptions, Reply, ResponseFormat, StandardSchema } from "./types";

type Given<Parsed> = GenerateOptions<Parsed>["responseFormat"];

function standard<Parsed>(format: Given<Parsed>) {
  return (format as StandardSchema<Parsed> | undefined)?.["~standard"];
}

/** The format as plain data. The model writes what the schema reads, so it is held to the schema's input side. */
export function plainFormat(format: Given<unknown>): ResponseFormat | undefined {
  const library = standard(format);
  if (!library) return format as ResponseFormat | undefined;
  if (!library.jsonSchema) {
    const advice = 'give { type: "json_schema", json_schema: { schema } }, or use zod 4.2 or later';
    throw new InputError("invalid_option", `responseFormat does not implement Standard JSON Schema: ${advice}`);
  }
  try {
    return { type: "json_schema", json_schema: { schema: library.jsonSchema.input({ target: "draft-2020-12" }) } };
  } catch (error) {
    throw new InputError("unsupported_schema", `responseFormat has no JSON Schema: ${(error as Error).message}`);
  }
}

/** The reply with the library's own output as `parsed`: its defaults, transforms and refinements applied. */
export async function validated<Parsed>(reply: Reply, format: Given<Parsed>): Promise<Reply<Parsed>> {
  const result = reply.finishReason === "stop" && (await standard(format)?.validate?.(reply.parsed));
  if (!result) return reply as Reply<Parsed>;
  if (!result.issues) return { ...reply, parsed: result.value };
  const problems = result.issues.map((issue) => issue.message).join("; ");
  const message = `the reply fits the JSON Schema, and fails a check that only responseFormat can make: ${problems}`;
  throw new InlaidError("invalid_reply", message, { text: reply.text });
}
