/** A question and its answer. */

import type { Progress, Reply, TokenEvent } from "inlaid";
import type { Picture } from "./picture";

export interface Question {
  text: string;
  pictures: Picture[];
}

/** A token of an answer, or the several that make one character. */
export interface Piece {
  text: string;
  probability: number;
  /** The likeliest tokens at its place. */
  likeliest: [token: string, probability: number][];
}

/** Plain data, so that it can be stored. */
export interface Answer {
  state: "waiting" | "writing" | "done" | "stopped" | "failed";
  pieces: Piece[];
  /** What its prompt was made with: the model, each picture's token budget, and the number of earlier turns. */
  asked?: { model: string; budget: number | undefined; after: number };
  json?: boolean;
  progress?: Progress;
  /** Seconds that the visitor waited for the first token, apart from loading the model. */
  firstToken?: number;
  reply?: Reply;
  /** Why it broke off. */
  failure?: string;
}

export interface Turn extends Question {
  answer: Answer;
  /** During a retry, the answer to go back to. */
  earlier?: Answer;
}

export function newAnswer(): Answer {
  return { state: "waiting", pieces: [] };
}

export function isRunning({ state }: Answer): boolean {
  return state === "waiting" || state === "writing";
}

export function textOf({ pieces }: Answer): string {
  return pieces.map(({ text }) => text).join("");
}

export function joined(first: Question, second: Question): Question {
  return {
    text: [first.text, second.text].filter((text) => text.trim()).join("\n\n"),
    pictures: [...new Set([...first.pictures, ...second.pictures])],
  };
}

/** Gives a function that adds each token to the answer. */
export function writer(answer: Answer): (event: TokenEvent) => void {
  let unfinished: number[] = []; // the log-probabilities of tokens that have no text of their own yet
  return ({ text, reasoning, logprob }) => {
    unfinished = reasoning && !text ? [] : [...unfinished, logprob?.logprob ?? 0];
    if (!text) return;
    const rivals = unfinished.length === 1 ? (logprob?.top ?? []) : [];
    answer.state = "writing";
    answer.pieces.push({
      text,
      probability: Math.exp(unfinished.splice(0).reduce((sum, one) => sum + one)),
      likeliest: rivals.map((rival) => [rival.token, Math.exp(rival.logprob)]),
    });
  };
}

export function tokensPerSecond({ tokenIds, timings }: Reply): number | undefined {
  // The first token comes from reading the prompt.
  return tokenIds.length > 1 && timings.generate ? (tokenIds.length - 1) / timings.generate : undefined;
}
