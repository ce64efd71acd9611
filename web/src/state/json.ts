/** Answer as JSON. */

import type { ResponseFormat } from "inlaid";

const EXAMPLE = `{
  "type": "object",
  "properties": {
    "description": { "type": "string", "maxLength": 160 },
    "has_people": { "type": "boolean" }
  },
  "required": ["description", "has_people"]
}`;

export class JsonAnswers {
  on = false;
  schema = EXAMPLE;

  get format(): ResponseFormat | undefined {
    const schema = this.on && parsed(this.schema);
    return schema ? { type: "json_schema", json_schema: { name: "answer", schema } } : undefined;
  }

  get problem(): string | undefined {
    return this.on && !this.format
      ? "The schema is not a JSON object. Check its quotes, commas and braces."
      : undefined;
  }
}

function parsed(text: string): object | undefined {
  try {
    const value = JSON.parse(text);
    return value?.constructor === Object ? value : undefined;
  } catch {
    return undefined;
  }
}
