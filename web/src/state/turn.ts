/** A question and its answer. */

import type { Message, Progress, Reply } from "inlaid";
import { isRefusal } from "../advice";
import type { Picture } from "./picture";

export interface Question {
  text: string;
  pictures: Picture[];
}

export interface Answer {
  state: "waiting" | "writing" | "done" | "stopped" | "failed";
  text: string;
  readonly controller: AbortController;
  progress?: Progress;
  /** The token budget that its pictures were given. */
  budget?: number;
  /** Seconds that the visitor waited for the first token, apart from loading the model. */
  firstToken?: number;
  reply?: Reply;
  error?: unknown;
}

export interface Turn extends Question {
  answer: Answer;
}

export function newAnswer(): Answer {
  return { state: "waiting", text: "", controller: new AbortController() };
}

export function isRunning({ state }: Answer): boolean {
  return state === "waiting" || state === "writing";
}

/** The turns that a later question follows on from. One that was refused would get every later one refused too. */
export function usable(turns: Turn[]): Turn[] {
  return turns.filter(({ answer }) => !isRefusal(answer.error));
}

export function toMessages(earlier: Turn[], question: Question): Message[] {
  const asked = ({ text, pictures }: Question): Message => ({
    role: "user",
    content: [...pictures.map(({ part }) => part), ...(text ? [{ type: "text" as const, text }] : [])],
  });
  // Templates write their own space before a reply. With a second one, the KV cache would not match.
  const answered = ({ text }: Answer): Message[] =>
    text.trim() ? [{ role: "assistant", content: text.trimStart() }] : [];
  return [...earlier.flatMap((turn) => [asked(turn), ...answered(turn.answer)]), asked(question)];
}

export function tokensPerSecond({ tokenIds, timings }: Reply): number | undefined {
  // The first token comes from reading the prompt.
  return tokenIds.length > 1 && timings.generate ? (tokenIds.length - 1) / timings.generate : undefined;
}
