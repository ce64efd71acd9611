"""Random text made of what tokenizers tend to disagree about."""

import random

WORDS = ["the", "Photo", "CAPS", "camelCase", "naïve", "Straße", "İstanbul", "ǅ", "привет", "مرحبا", "नमस्ते", "한글"]
WORDS += [
    "你好",
    "々",
    "〇",
    "カタカナ",
    "ไทย",
    "__proto__",
    "constructor",
    "end",
    "$&",
    "<0x41>",
    "▁",
    "Ġ",
    "1984",
    "3.14",
]
CONTRACTIONS = ["'s", "'S", "'ſ", "'t", "'T", "'re", "'RE", "'vE", "'m", "'ll", "'Ll", "'d", "’s", "'ß", "'\u212a"]
EMOJI = ["😀", "👩\u200d👩\u200d👧", "👍🏽", "🇯🇵", "❤\ufe0f", "1\ufe0f\u20e3", "\U0001faea"]
MARKUP = ["<s>", "</s>", "<image>", "<|im_end|>", "<|endoftext|>", "<think>", "<tool_call>", "<table>", "<", "|>"]
SPACES = " \t\n\r\v\f\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u2060\u3000\ufeff"
DIGITS = "0123456789²³¼٣۴७๓Ⅷⅻ①〇㊉𝟘𐄇\U00011de0\U00016ff4"

RANGES = [
    (0x00, 0x1F),  # controls
    (0x20, 0x7E),
    (0x7F, 0x24F),
    (0x300, 0x36F),  # combining marks
    (0x1AB0, 0x1AFF),  # more of them, added over several versions of Unicode
    (0x1DC0, 0x1DFF),
    (0x860, 0x8FF),
    (0x1100, 0x11FF),  # Hangul letters, which compose
    (0x2100, 0x218F),
    (0xA7B0, 0xA7FF),  # recent Latin letters
    (0xF900, 0xFFFF),  # compatibility forms and non-characters
    (0x105C0, 0x105F3),  # recent scripts, the first two with compositions
    (0x11380, 0x113E2),
    (0x10940, 0x1095F),
    (0x11DB0, 0x11DEF),
    (0x16EA0, 0x16FFF),
    (0x31350, 0x3347F),  # recent Han
    (0x0, 0xD7FF),
    (0x10000, 0x1FFFF),
    (0xE000, 0x10FFFF),
]


def awkward(count, seed):
    """`count` short strings, the same for the same seed. None has a lone surrogate."""
    rng = random.Random(seed)
    return ["".join(_piece(rng) for _ in range(rng.randrange(12))) for _ in range(count)]


def _piece(rng):
    kind = rng.randrange(10)
    if kind < 3:
        low, high = rng.choice(RANGES)
        return "".join(chr(rng.randint(low, high)) for _ in range(rng.randint(1, 3)))
    if kind == 3:
        return rng.choice(SPACES) * rng.choice([1, 1, 2, 3, 40])
    if kind == 4:
        return "".join(rng.choices(DIGITS, k=rng.randint(1, 5)))
    if kind == 5:
        return rng.choice([" ", " ", "  ", "\n", "\n\n", "\r\n", "!", "..."])
    return rng.choice(rng.choice([WORDS, WORDS, CONTRACTIONS, EMOJI, MARKUP]))
