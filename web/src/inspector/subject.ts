/** Which prompt the inspector shows: the one being written, or else the last one sent. */

import type { Message } from "inlaid";
import type { Chat } from "../state/chat";
import type { Picture } from "../state/picture";
import { type Answer, type Question, toMessages, usable } from "../state/turn";

export interface Subject {
  kind: "example" | "draft" | "sent";
  messages: Message[];
  /** Each message's pictures. */
  pictures: Picture[][];
  /** These change when the pictures do, and when the words do. */
  pictureKey: string;
  textKey: string;
  answer?: Answer;
}

export function subjectOf({ draft, turns }: Chat, example: Question | undefined): Subject | undefined {
  const written = { text: draft.text.trim(), pictures: draft.pictures.filter(({ problem }) => !problem) };
  const history = usable(turns);
  const drafting = Boolean(written.text) || written.pictures.length > 0;
  const sent = drafting ? undefined : history.pop();
  const question = drafting ? written : (sent ?? example);
  if (!question) return undefined;

  const messages = toMessages(history, question);
  const questions = [...history, question];
  const pictures = messages.map(({ role }) => (role === "user" ? (questions.shift()?.pictures ?? []) : []));
  return {
    kind: drafting ? "draft" : sent ? "sent" : "example",
    messages,
    pictures,
    pictureKey: String(pictures.flat().map(({ id }) => id)),
    textKey: JSON.stringify(messages),
    answer: sent?.answer,
  };
}
