/** Text to ids and back, with the results of `py/inlaid/native/tokenizer.py`. `host.py` says what each call means. */

import { type Bytes, HostFailure } from "../host";
import { type AddedToken, type Pipeline, readJson, readTiktoken, type Tiktoken } from "./files";

export type { AddedToken, Tiktoken };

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

  encode(texts: readonly string[], opening: boolean): number[][] {
    return texts.map((text) =>
      this.#raw.encode(text, opening, this.#reserved, (run, first) =>
        this.#normalized.encode(this.#normalize(run), first, this.#reserved, this.#encodePlain),
      ),
    );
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

  readonly #encodePlain = (text: string, first: boolean): number[] => {
    const { pre_tokenizer, model } = this.#pipeline;
    const words = pre_tokenizer?.pre_tokenize(text, { section_index: first ? 0 : 1 }) ?? [text];
    const toIds = (some: string[]) =>
      model(some).map((token) => model.tokens_to_ids.get(token) ?? (model.unk_token_id as number));
    if (model.fuse_unk) return toIds(words); // which joins across words
    // Most words of a long text come again, and the library's own cache is slow to hit.
    const [ids, known] = [[] as number[], new Map<string, number[]>()];
    for (const word of words) {
      let own = known.get(word);
      if (!own) {
        own = toIds([word]);
        known.set(word, own);
      }
      for (const id of own) ids.push(id);
    }
    return ids;
  };
}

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

  /** The ids of the tokens that are not `reserved`, with what `between` makes of the text around them. */
  encode(text: string, first: boolean, reserved: Set<number>, between: (run: string, first: boolean) => number[]) {
    if (this.#tokens.size === 0) return text ? between(text, first) : [];
    const ids: number[] = [];
    let done = 0;
    const encodeUpTo = (end: number) => {
      if (end > done) for (const id of between(text.slice(done, end), first && done === 0)) ids.push(id);
    };
    this.#pattern.lastIndex = 0;
    for (let match = this.#pattern.exec(text); match; match = this.#pattern.exec(text)) {
      const token = this.#tokens.get(match[0]) as AddedToken;
      let [start, end] = [match.index, this.#pattern.lastIndex];
      if (reserved.has(token.id) || (token.single_word && touchesWord(text, start, end))) continue;
      while (token.lstrip && start > done && SPACE.test(text.charAt(start - 1))) start--;
      while (token.rstrip && SPACE.test(text.charAt(end))) end++;
      encodeUpTo(start);
      ids.push(token.id);
      done = end;
    }
    encodeUpTo(text.length);
    return ids;
  }
}

function touchesWord(text: string, start: number, end: number): boolean {
  return ENDS_WORD.test(text.slice(Math.max(start - 2, 0), start)) || STARTS_WORD.test(text.slice(end, end + 2));
}
