/** What the model is given: every turn on screen, and nothing else. */

import type { Message, Part } from "inlaid";
import { isRefusal } from "../advice";
import type { Picture } from "./picture";
import { type Question, type Turn, textOf } from "./turn";

/** One entry for each message. */
export type Prompt = (Question & { role: "user" | "assistant" })[];

export function promptOf(earlier: Turn[], question: Question): Prompt {
  const asked = ({ text, pictures }: Question) => ({ role: "user" as const, text, pictures });
  // Templates write their own space before a reply. With a second one, the KV cache would not match.
  const answered = ({ answer }: Turn) => ({
    role: "assistant" as const,
    text: textOf(answer).trimStart(),
    pictures: [],
  });
  return [...earlier.flatMap((turn) => [asked(turn), answered(turn)]), asked(question)];
}

export function picturesIn(questions: Question[]): Picture[] {
  return questions.flatMap(({ pictures }) => pictures);
}

export function toMessages(prompt: Prompt, partOf = (picture: Picture): Part => picture.part): Message[] {
  return prompt.map(({ role, text, pictures }) => ({
    role,
    content: role === "user" ? [...pictures.map(partOf), ...(text ? [{ type: "text" as const, text }] : [])] : text,
  }));
}

/** The picture that a refusal is about. Its message begins with the picture's position. */
export function culprit(error: unknown, prompt: Prompt): Picture | undefined {
  const [, message, part] = (isRefusal(error) && /^messages\[(\d+)\]\.content\[(\d+)\]/.exec(error.message)) || [];
  return prompt[Number(message)]?.pictures[Number(part)];
}
