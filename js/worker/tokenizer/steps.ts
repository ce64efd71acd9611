/**
 * Brings the steps of `@huggingface/tokenizers` into line with the Rust library that Python uses.
 * Character classes come from that library's own tables, so the engine's version of Unicode does not matter.
 */

import * as steps from "@huggingface/tokenizers";
import tables from "./unicode.json";

const CLASSES: Record<string, string | undefined> = tables;
const NORMALIZABLE = new RegExp(`[${tables.normalizable}]+`, "gu");
const UNICODE_FORMS = [steps.NFCNormalizer, steps.NFDNormalizer, steps.NFKCNormalizer, steps.NFKDNormalizer];
const strictUtf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

export function mendNormalizer(step: steps.Normalizer | null): void {
  if (step instanceof steps.SequenceNormalizer) step.normalizers.forEach(mendNormalizer);
  if (UNICODE_FORMS.some((form) => step instanceof form)) {
    const normalizer = step as steps.NFCNormalizer;
    const normalize = (text: string) => text.normalize(normalizer.form);
    // Characters newer than Rust's tables stay as they are, and nothing combines across them.
    normalizer.normalize = (text) => (normalize(text) === text ? text : text.replace(NORMALIZABLE, normalize));
  }
}

export function mendPreTokenizer(step: steps.PreTokenizer | null): void {
  if (!step) return;
  // The library flattens its lists with `flat`, which takes longer than finding the words did.
  step.pre_tokenize = (given, options) => {
    const words: string[] = [];
    for (const text of typeof given === "string" ? [given] : given) {
      for (const word of step.pre_tokenize_text(text, options)) words.push(word);
    }
    return words;
  };
  if (step instanceof steps.SequencePreTokenizer) step.tokenizers.forEach(mendPreTokenizer);
  if (step instanceof steps.ByteLevelPreTokenizer) {
    const words = pin(step.pattern.source);
    step.pre_tokenize_text = (given) => {
      const text = step.add_prefix_space && !given.startsWith(" ") ? ` ${given}` : given;
      return (step.use_regex ? (text.match(words) ?? []) : [text]).map(spell);
    };
  }
  if (step instanceof steps.DigitsPreTokenizer) {
    step.pattern = new RegExp(
      `[^${tables.digits}]+|[${tables.digits}]${step.config.individual_digits ? "" : "+"}`,
      "gu",
    );
  }
  if (step instanceof steps.SplitPreTokenizer && step.pattern) {
    const { pattern, behavior = "Isolated", invert = false } = step.config;
    let { source } = step.pattern;
    // Two letters outside ASCII fold into it, the long s and the Kelvin sign.
    if (JSON.stringify(pattern).includes("(?i:")) {
      source = source.replaceAll("[sS]", "[sS\u017f]").replaceAll("[kK]", "[kK\u212a]");
    }
    const pinned = pin(source);
    step.pre_tokenize_text = (text) => split(text, pinned, behavior, invert);
  }
}

export function mendDecoder(step: steps.Decoder | null): void {
  if (step instanceof steps.SequenceDecoder) step.decoders.forEach(mendDecoder);
  if (step instanceof steps.ByteFallbackDecoder) step.text_decoder.decode = decodeWholeRun;
  if (step instanceof steps.ByteLevelDecoder) {
    // An added token may hold characters that stand for no byte. Such a token stands for itself.
    const spelled = (token: string) => ([...token].every((sign) => sign in step.byte_decoder) ? token : spell(token));
    step.decode_chain = (tokens) => [step.convert_tokens_to_string(tokens.map(spelled))];
  }
}

const byteLevel = new steps.ByteLevelPreTokenizer({ type: "ByteLevel", use_regex: false });

/** The printable character that stands for each byte in a byte-level vocabulary. */
export const BYTE_SIGNS = byteLevel.byte_encoder;
const SIGN_CODES = Uint16Array.from({ length: 256 }, (_, byte) => (BYTE_SIGNS[byte] as string).charCodeAt(0));
const [utf8, utf16] = [new TextEncoder(), new TextDecoder("utf-16le")];

/** A text as a byte-level vocabulary writes it. */
export function spell(text: string): string {
  // Most words are printable ASCII, which stands for itself, after a space.
  if (/^ ?[!-~]*$/.test(text)) return text.startsWith(" ") ? BYTE_SIGNS[32] + text.slice(1) : text;
  const bytes = utf8.encode(text);
  const signs = new Uint16Array(bytes.length);
  for (let at = 0; at < bytes.length; at++) signs[at] = SIGN_CODES[bytes[at] as number] as number;
  return utf16.decode(signs);
}

/** Compiles a pattern with Rust's meaning for whitespace and for the Unicode properties in the tables. */
function pin(source: string): RegExp {
  const pinEscapes = (text: string, inClass: boolean) =>
    text.replace(/\\p\{(?:Script=)?(\w+)\}|\\./gs, (found, name) => {
      if (found === "\\s") return "\\p{White_Space}";
      if (found === "\\S") return "\\P{White_Space}";
      const ranges = CLASSES[name];
      return ranges === undefined ? found : inClass ? ranges : `[${ranges}]`;
    });
  const classOrEscape = /\[(?:\\.|[^\\\]])*\]|\\p\{.*?\}|\\./gs;
  return new RegExp(
    source.replace(classOrEscape, (found) => pinEscapes(found, found.startsWith("["))),
    "gu",
  );
}

/** Cuts a text at its delimiters: the pattern's matches or, with `invert`, what lies between them. */
function split(text: string, pattern: RegExp, behavior: string, invert: boolean): string[] {
  const pieces: string[] = [];
  let afterDelimiter: boolean | undefined;
  function add(piece: string, delimiter: boolean) {
    if (!piece || (delimiter && behavior === "Removed")) return;
    const joins =
      (behavior === "MergedWithPrevious" && delimiter && afterDelimiter === false) ||
      (behavior === "MergedWithNext" && !delimiter && afterDelimiter) ||
      (behavior === "Contiguous" && delimiter === afterDelimiter);
    pieces.push(joins ? pieces.pop() + piece : piece);
    afterDelimiter = delimiter;
  }
  let end = 0;
  // Not `matchAll`, which copies the pattern, at a cost that grows with its long source.
  for (let match = pattern.exec(text); match; match = pattern.exec(text)) {
    add(text.slice(end, match.index), invert);
    add(match[0], !invert);
    end = pattern.lastIndex;
    if (!match[0]) pattern.lastIndex += (text.codePointAt(end) ?? 0) > 0xffff ? 2 : 1;
  }
  add(text.slice(end), invert);
  return pieces;
}

/** One fault in a run of byte tokens turns each of them into U+FFFD. */
function decodeWholeRun(bytes: Uint8Array): string {
  try {
    return strictUtf8.decode(bytes);
  } catch {
    return "\ufffd".repeat(bytes.length);
  }
}
