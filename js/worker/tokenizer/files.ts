/** Reads a `tokenizer.json` or a `tiktoken.model` into the steps of `@huggingface/tokenizers`. */

import { BPE, Tokenizer as Library, type Model } from "@huggingface/tokenizers";
import type { Bytes } from "../host";
import { BYTE_SIGNS, mendDecoder, mendNormalizer, mendPreTokenizer, spell } from "./steps";

export interface AddedToken {
  id: number;
  content: string;
  special: boolean;
  lstrip: boolean;
  rstrip: boolean;
  normalized?: boolean;
  single_word?: boolean;
}

/** What a `tiktoken.model` file leaves unsaid. */
export interface Tiktoken {
  pattern: string;
  added: Record<string, number>;
}

export interface Pipeline extends Pick<Library, "normalizer" | "pre_tokenizer" | "post_processor" | "decoder"> {
  model: Model;
  added: AddedToken[];
  /** How the model's vocabulary writes a token that a caller names. */
  spelling(token: string): string;
}

// biome-ignore lint/suspicious/noExplicitAny: the library checks each section as it builds the step
type Section = Record<string, any>;

/** How SentencePiece writes a space. */
const SPACE = "▁";

export function readJson(data: Bytes, overrides: Section): Pipeline {
  const file = { ...JSON.parse(new TextDecoder().decode(data)), ...overrides };
  const model = file.model.merges ? mergingModel(file.model) : build({ model: file.model }).model;
  // As in Rust, an added token keeps the model's id or takes the next free one, whatever the file says.
  let next = model.tokens_to_ids.size;
  const added = (file.added_tokens ?? []).map((token: AddedToken) => ({
    ...token,
    id: model.tokens_to_ids.get(token.content) ?? next++,
  }));
  return { ...build({ ...file, model: undefined }), model, added, spelling: (token) => token };
}

export function readTiktoken(data: Bytes, { pattern, added }: Tiktoken): Pipeline {
  // Two parts merge whenever they make a token, the lowest id first.
  const model = rankedModel({ ignore_merges: true }, (left, right) => model.tokens_to_ids.get(left + right));
  for (const line of new TextDecoder().decode(data).split("\n")) {
    if (!line.trim()) continue;
    const [, base64, rank] = /^(\S+)\s+(\d+)\s*$/.exec(line) ?? [];
    if (!base64) throw new Error("a line is not a token and its rank");
    if (model.vocab[Number(rank)]) throw new Error("two tokens have the same rank");
    let token = "";
    for (const byte of atob(base64)) token += BYTE_SIGNS[byte.charCodeAt(0)];
    define(model, token, Number(rank));
  }
  if (!Object.values(BYTE_SIGNS).every((sign) => model.tokens_to_ids.has(sign))) {
    throw new Error("some bytes have no token");
  }
  for (const [content, id] of Object.entries(added)) model.vocab[id] = spell(content);
  const words = { type: "Split", pattern: { Regex: pattern }, behavior: "Removed", invert: true };
  const bytes = { type: "ByteLevel", use_regex: false };
  return {
    ...build({ pre_tokenizer: { type: "Sequence", pretokenizers: [words, bytes] }, decoder: bytes }),
    model,
    added: Object.entries(added).map(([content, id]) => ({ id, content, special: true, lstrip: false, rstrip: false })),
    spelling: spell,
  };
}

/** The steps that `sections` describe. The library is given no added tokens, since `Tokenizer` finds those. */
function build(sections: Section) {
  const { normalizer, pre_tokenizer, post_processor, decoder, model } = new Library(
    {
      normalizer: sections.normalizer ?? null,
      pre_tokenizer: withMetaspaceSplit(sections.pre_tokenizer ?? null),
      post_processor: sections.post_processor ?? null,
      decoder: sections.decoder ?? null,
      model: sections.model ?? { type: "BPE", vocab: {}, merges: [] },
      added_tokens: [],
    },
    {},
  );
  mendNormalizer(normalizer);
  mendPreTokenizer(pre_tokenizer);
  mendDecoder(decoder);
  return { normalizer, pre_tokenizer, post_processor, decoder, model: model as Model };
}

/** The library's Metaspace ignores its `split` setting, so the split becomes a step of its own. */
function withMetaspaceSplit(step: Section | null): Section | null {
  if (step?.type === "Sequence") return { ...step, pretokenizers: step.pretokenizers.map(withMetaspaceSplit) };
  if (step?.type !== "Metaspace" || step.split === false) return step;
  const split = { type: "Split", pattern: { String: step.replacement }, behavior: "MergedWithNext" };
  return { type: "Sequence", pretokenizers: [step, split] };
}

function mergingModel({ vocab, merges, ...settings }: Section): BPE {
  const ranks = new Map<string, Map<string, number>>();
  const beforeSpace = new Set<string | undefined>();
  merges.forEach((merge: string | string[], rank: number) => {
    const [left, right] = (typeof merge === "string" ? merge.split(" ") : merge) as [string, string];
    if (right.startsWith(SPACE)) beforeSpace.add(left.at(-1));
    const known = ranks.get(left);
    if (known) known.set(right, rank);
    else ranks.set(left, new Map().set(right, rank));
  });
  const model = rankedModel(settings, (left, right) => ranks.get(left)?.get(right));
  for (const token in vocab) define(model, token, vocab[token]);
  model.unk_token_id = model.tokens_to_ids.get(settings.unk_token);
  const merge = model.bpe.bind(model);
  if (settings.byte_fallback && !settings.end_of_word_suffix) {
    // Such a model gets a whole text as one word. Cut where no merge can reach across, its words hit the cache.
    model.bpe = (text) => cutAtSpaces(text, beforeSpace).flatMap(merge);
  } else if (!settings.unk_token) {
    // Rust drops an unknown character before it merges, so the neighbours may join.
    const isKnown = (token: string) => model.tokens_to_ids.has(token);
    model.bpe = (word) => {
      const parts = merge(word);
      return parts.every(isKnown) ? parts : merge([...word].filter(isKnown).join(""));
    };
  }
  return model;
}

/** Cuts before each space, unless it follows one of the characters in `joining`. */
function cutAtSpaces(text: string, joining: Set<string | undefined>): string[] {
  const words = [];
  let start = 0;
  for (let at = text.indexOf(SPACE, 1); at > 0; at = text.indexOf(SPACE, at + 1)) {
    if (joining.has(text[at - 1])) continue;
    words.push(text.slice(start, at));
    start = at;
  }
  return [...words, text.slice(start)];
}

interface Part {
  token: string;
  next: Part;
  /** Below one, and rising along the word: the leftmost of equal pairs merges first. */
  bias: number;
  score?: number;
}

/** An empty BPE model that asks `rank` about each pair. The library's own look-up writes every pair as JSON. */
function rankedModel(settings: Section, rank: (left: string, right: string) => number | undefined): BPE {
  const model = new BPE({ ...settings, type: "BPE", vocab: {}, merges: [] } as never);
  return Object.assign(model, {
    add_node(queue: { push(part: Part): void }, part: Part) {
      const found = rank(part.token, part.next.token);
      if (found === undefined) return;
      part.score = found + part.bias;
      queue.push(part);
    },
  } as object);
}

function define(model: BPE, token: string, id: number): void {
  model.tokens_to_ids.set(token, id);
  model.vocab[id] = token;
}
