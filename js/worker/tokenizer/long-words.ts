/** Text without spaces, as Chinese is, can be one word of any length. In pieces, merging it can be interrupted. */

import { BPE, type Model } from "@huggingface/tokenizers";

/** No token is this long, so no piece is looked up whole. */
export const LONG_WORD = 4096;

export class WordCutter {
  /** Whether every character has tokens, if only those of its bytes. */
  readonly spellsBytes: boolean;
  readonly #model: Model;
  #pairs: Set<string> | undefined;

  constructor(model: Model) {
    this.#model = model;
    const bytes = Array.from({ length: 256 }, (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`);
    this.spellsBytes =
      model instanceof BPE && Boolean(model.byte_fallback) && bytes.every((byte) => model.tokens_to_ids.has(byte));
  }

  /** Pieces whose tokens together are the word's. No merge joins two characters that no token has side by side. */
  *pieces(word: string): Generator<string> {
    const model = this.#model;
    let start = 0;
    if (model instanceof BPE && !model.end_of_word_suffix && !model.continuing_subword_suffix) {
      for (let at = LONG_WORD; at <= word.length - LONG_WORD; at++) {
        if (!this.#parts(word, at)) continue;
        yield word.slice(start, at);
        start = at;
        at += LONG_WORD;
      }
    }
    yield word.slice(start);
  }

  #parts(word: string, at: number): boolean {
    const { tokens_to_ids: tokens } = this.#model;
    if (!this.#pairs) {
      this.#pairs = new Set();
      for (const token of tokens.keys())
        for (let n = 1; n < token.length; n++) this.#pairs.add(token.slice(n - 1, n + 1));
    }
    const insideCharacter = (word.codePointAt(at - 1) as number) > 0xffff;
    // An unknown character may be dropped, and then its neighbours meet.
    const known = this.spellsBytes || (tokens.has(word.charAt(at - 1)) && tokens.has(word.charAt(at)));
    return known && !insideCharacter && !this.#pairs.has(word.slice(at - 1, at + 1));
  }
}
