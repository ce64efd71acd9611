/** Text to ids and back, with the results of `py/inlaid/native/tokenizer.py`. `host.py` says what each call means. */

import { type Bytes, HostFailure } from "../host";
import { type AddedToken, type Pipeline, readJson, readTiktoken, type Tiktoken } from "./files";
import { LONG_WORD, WordCutter } from "./long-words";

export type { AddedToken, Tiktoken };

const LONGEST_WORK_MS = 15;
/** The ids that are made between two looks at the clock. */
const RUN_LENGTH = 1024;

const SPACE = /\p{White_Space}/u;
const WORD = "[\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}\\p{Join_Control}]";
const STARTS_WORD = new RegExp(`^${WORD}`, "u");
const ENDS_WORD = new RegExp(`${WORD}$`, "u");

export class Tokenizer {
  /** The highest id, plus one. */
  readonly size: number;
  readonly added: AddedToken[];
  readonly prefix: number[];
  readonly suffix: number[];
  readonly #pipeline: Pipeline;
  readonly #cutter: WordCutter;
  readonly #addedIds = new Map<string, number>();
  readonly #reserved = new Set<number>();
  readonly #raw: TokenFinder;
  readonly #normalized: TokenFinder;

  constructor(data: Bytes, overrides: Record<string, unknown>, tiktoken: Tiktoken | null | undefined) {
    try {
      this.#pipeline = tiktoken ? readTiktoken(data, tiktoken) : readJson(data, overrides);
    } catch (error) {
      throw new HostFailure("damaged", (error as Error).message);
    }
    const { added, model, post_processor } = this.#pipeline;
    this.#cutter = new WordCutter(model);
    const normalized = added
      .filter((token) => token.normalized)
      .map((token) => ({ ...token, content: this.#normalize(token.content) }));
    // A token that is matched after normalizing also decodes to its normalized form.
    for (const { id, content } of normalized) model.vocab[id] = content;
    for (const { id, content, special } of added) {
      model.vocab[id] ??= content;
      this.#addedIds.set(content, id);
      if (special) this.#reserved.add(id);
    }
    this.size = model.vocab.length;
    this.added = added
      .map(({ id, content, special, lstrip, rstrip }) => ({ id, content, special, lstrip, rstrip }))
      .sort((a, b) => a.id - b.id);
    this.#raw = new TokenFinder(added.filter((token) => !token.normalized));
    this.#normalized = new TokenFinder(normalized);
    // No token is empty, so an empty one shows where the post-processor puts the text.
    const frame = post_processor?.post_process([""]).tokens ?? [""];
    this.prefix = this.tokenIds(frame.slice(0, frame.indexOf(""))).filter((id) => id !== null);
    this.suffix = this.tokenIds(frame.slice(frame.indexOf("") + 1)).filter((id) => id !== null);
  }

  reserve(ids: Iterable<number>): void {
    for (const id of ids) this.#reserved.add(id);
  }

  /** `pause` is called whenever the work has kept the thread for a while. It may throw, to end it. */
  async encode(texts: readonly string[], opening: boolean, pause?: () => Promise<void>): Promise<number[][]> {
    const encoded: number[][] = [];
    let since = performance.now();
    for (const text of texts) {
      const ids: number[] = [];
      for (const run of this.#runs(text, opening)) {
        for (const id of run) ids.push(id);
        if (performance.now() - since < LONGEST_WORK_MS) continue;
        await pause?.();
        since = performance.now();
      }
      encoded.push(ids);
    }
    return encoded;
  }

  decode(ids: Iterable<number>): string {
    const { model, decoder } = this.#pipeline;
    const tokens = Array.from(ids, (id) => model.vocab[id]).filter((token) => token !== undefined);
    return decoder ? decoder.decode(tokens) : tokens.join(" ");
  }

  tokenNames(ids: readonly number[] | null): string[] {
    const { vocab } = this.#pipeline.model;
    return Array.from(ids ?? vocab.keys(), (id) => vocab[id] ?? "");
  }

  tokenIds(tokens: readonly string[]): (number | null)[] {
    const { model, spelling } = this.#pipeline;
    return tokens.map((token) => this.#addedIds.get(token) ?? model.tokens_to_ids.get(spelling(token)) ?? null);
  }

  #normalize(text: string): string {
    return this.#pipeline.normalizer?.normalize(text) ?? text;
  }

  /** A text's ids, some at a time. */
  *#runs(text: string, opening: boolean): Generator<number[]> {
    for (const raw of this.#raw.split(text, opening, this.#reserved)) {
      const parts = "id" in raw ? [raw] : this.#normalized.split(this.#normalize(raw.text), raw.first, this.#reserved);
      for (const part of parts) yield* "id" in part ? [[part.id]] : this.#plainRuns(part.text, part.first);
    }
  }

  *#plainRuns(text: string, first: boolean): Generator<number[]> {
    const { pre_tokenizer, model } = this.#pipeline;
    const words = pre_tokenizer?.pre_tokenize(text, { section_index: first ? 0 : 1 }) ?? [text];
    const toIds = (some: string[]) =>
      model(some).map((token) => model.tokens_to_ids.get(token) ?? (model.unk_token_id as number));
    // Unknown characters are fused across words, unless they are spelled in bytes.
    if (model.fuse_unk && !this.#cutter.spellsBytes) return yield toIds(words);
    // Most words of a long text come again, and the library's own cache is slow to hit.
    const known = new Map<string, number[]>();
    let ids: number[] = [];
    for (const word of words) {
      for (const piece of word.length > LONG_WORD ? this.#cutter.pieces(word) : [word]) {
        let own = known.get(piece);
        if (!own) {
          own = toIds([piece]);
          known.set(piece, own);
        }
        for (const id of own) ids.push(id);
        if (ids.length < RUN_LENGTH) continue;
        yield ids;
        ids = [];
      }
    }
    yield ids;
  }
}

type Found = { id: number } | { text: string; first: boolean };

/** Finds added tokens in a text: the leftmost first, and the longest there. */
class TokenFinder {
  readonly #tokens: Map<string, AddedToken>;
  readonly #pattern: RegExp;

  constructor(tokens: AddedToken[]) {
    this.#tokens = new Map(tokens.map((token) => [token.content, token]));
    const longestFirst = [...this.#tokens.keys()].filter(Boolean).sort((a, b) => b.length - a.length);
    const literals = longestFirst.map((content) => content.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
    this.#pattern = new RegExp(literals.join("|") || "(?!)", "g");
  }

  /** The tokens that are not `reserved`, and the text around them. */
  *split(text: string, first: boolean, reserved: Set<number>): Generator<Found> {
    let done = 0;
    const upTo = (end: number) => (end > done ? [{ text: text.slice(done, end), first: first && done === 0 }] : []);
    // The pattern keeps no place of its own, since another text may be split while this one waits.
    const next = (from: number) => Object.assign(this.#pattern, { lastIndex: from }).exec(text);
    for (let match = next(0); match; match = next(match.index + match[0].length)) {
      const token = this.#tokens.get(match[0]) as AddedToken;
      let [start, end] = [match.index, match.index + match[0].length];
      if (reserved.has(token.id) || (token.single_word && touchesWord(text, start, end))) continue;
      while (token.lstrip && start > done && SPACE.test(text.charAt(start - 1))) start--;
      while (token.rstrip && SPACE.test(text.charAt(end))) end++;
      yield* upTo(start);
      yield { id: token.id };
      done = end;
    }
    yield* upTo(text.length);
  }
}

function touchesWord(text: string, start: number, end: number): boolean {
  return ENDS_WORD.test(text.slice(Math.max(start - 2, 0), start)) || STARTS_WORD.test(text.slice(end, end + 2));
}
