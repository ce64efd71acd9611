/** Which prompt the inspector shows: the one being written, or else the last one sent. */

import type { Chat } from "../state/chat";
import type { Picture } from "../state/picture";
import { type Prompt, picturesIn, promptOf } from "../state/prompt";
import type { Answer, Question } from "../state/turn";

export interface Subject {
  /** "chat" is the last question, when its answer was written for another model or after other turns than these. */
  kind: "example" | "draft" | "chat" | "sent";
  prompt: Prompt;
  budget: number | undefined;
  /** The pictures that only the server can read. They are not in `prompt`. */
  unreadable: Picture[];
  /** These change when the pictures do, and when the words do. */
  pictureKey: string;
  textKey: string;
  answer?: Answer;
}

export function subjectOf({ draft, history, backend }: Chat, example: Question | undefined): Subject | undefined {
  const written = { text: draft.text.trim(), pictures: draft.pictures.filter((picture) => !backend.refusal(picture)) };
  const drafting = Boolean(written.text) || written.pictures.length > 0;
  const last = drafting ? undefined : history.pop();
  const question = drafting ? written : (last ?? example);
  if (!question) return undefined;

  const whole = promptOf(history, question);
  const unreadable = picturesIn(whole).filter((picture) => backend.refusal(picture, backend.device));
  const prompt = whole.map((one) => ({ ...one, pictures: one.pictures.filter((own) => !unreadable.includes(own)) }));
  const asked = last?.answer.asked;
  const sent = asked?.model === backend.entry.model && asked.after === history.length;
  return {
    kind: drafting ? "draft" : sent ? "sent" : last ? "chat" : "example",
    prompt,
    budget: sent ? asked.budget : backend.detail.budget,
    unreadable,
    pictureKey: String(picturesIn(prompt).map(({ id }) => id)),
    textKey: JSON.stringify(prompt.map(({ text }) => text)),
    answer: sent ? last?.answer : undefined,
  };
}
