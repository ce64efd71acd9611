"""Writes `js/worker/tokenizer/unicode.json`: Unicode as the tokenizers library knows it.

Each JavaScript engine has its own version of Unicode, and the library has three: its patterns', its digit test's and
its normalizers'. With these tables every engine splits and normalizes a text as the library does. Run this again
when a new release of the library changes them; a test says when.
"""

import json
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from tokenizers import Regex, normalizers, pre_tokenizers

TARGET = Path(__file__).parents[1] / "js/worker/tokenizer/unicode.json"
PROPERTIES = ("L", "Ll", "Lm", "Lo", "Lt", "Lu", "M", "N", "Nd", "P", "S", "Han")
# The planes left out hold only private-use characters, or nothing.
CHARACTERS = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x40000), *range(0xE0000, 0xE1000)]))


def tables() -> dict[str, str]:
    """Each set of characters, written as the inside of a character class."""
    found = {name: _matching(name) for name in PROPERTIES} | {"digits": _digits(), "normalizable": _normalizable()}
    return {name: _ranges(characters) for name, characters in found.items()}


def _matching(name: str) -> Iterable[str]:
    keep = pre_tokenizers.Split(Regex(rf"\p{{{name}}}+"), "removed", invert=True)
    return "".join(run for run, _ in keep.pre_tokenize_str(CHARACTERS))


def _digits() -> Iterable[str]:
    runs = pre_tokenizers.Digits(individual_digits=False).pre_tokenize_str(CHARACTERS)
    return "".join(run for run, _ in runs[1::2])


def _normalizable() -> Iterable[str]:
    """The characters that decompose, are part of a decomposition, or change places with a combining mark."""
    decompose = normalizers.NFKD().normalize_str
    found = set()
    for character in CHARACTERS:
        # These two marks sort last and first, so any other mark between them moves.
        probe = f"\u0345{character}\u0334"
        if decompose(probe) != probe:
            found |= {character, *decompose(character)}
    return found


def _ranges(characters: Iterable[str]) -> str:
    points = sorted(map(ord, characters))
    runs = ([point for _, point in run] for _, run in groupby(enumerate(points), lambda pair: pair[1] - pair[0]))
    return "".join("-".join(map(_literal, sorted({run[0], run[-1]}))) for run in runs)


def _literal(point: int) -> str:
    return f"\\{chr(point)}" if chr(point) in "-[\\]^" else chr(point)


if __name__ == "__main__":
    TARGET.write_text(json.dumps(tables(), indent=2) + "\n")
