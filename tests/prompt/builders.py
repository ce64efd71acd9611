"""Short ways to write updates, and a toy tokenizer. Nothing here needs pytest, so it also runs in Pyodide."""

import re

from inlaid.errors import InputError
from inlaid.prompt import PromptIndexTargets, PromptInsertion, PromptReplacement

START, END, prefix = PromptIndexTargets.start(), PromptIndexTargets.end(), PromptIndexTargets.prefix


def replace(target, content):
    return [(PromptReplacement, target, content)]


def insert(target, content):
    return [(PromptInsertion, target, content)]


def updates(**modalities):
    """Each modality is a list of items; add `replace(...)` and `insert(...)` together for alternatives."""
    return {
        modality: [
            [kind(modality, target, content).resolve(item_idx) for kind, target, content in alternatives]
            for item_idx, alternatives in enumerate(items)
        ]
        for modality, items in modalities.items()
    }


def offsets(placeholders):
    return {modality: [(p.item_idx, p.start_idx) for p in found] for modality, found in placeholders.items()}


def input_error(code, function, *args):
    try:
        function(*args)
    except InputError as error:
        assert error.code == code, error.code
        return error
    raise AssertionError(f"expected InputError {code}")


class Tokenizer:
    """A character's id is its code point. `merged` strings are single tokens, with ids from 1000."""

    def __init__(self, *merged):
        self.ids = {text: 1000 + index for index, text in enumerate(merged)}
        self.texts = {id_: text for text, id_ in self.ids.items()}
        self.pattern = re.compile("|".join([*map(re.escape, merged), "."]), re.DOTALL)
        self.calls = 0

    def encode(self, text, *, add_special_tokens):
        assert not add_special_tokens
        self.calls += 1
        return [self.ids.get(piece) or ord(piece) for piece in self.pattern.findall(text)]

    def decode(self, ids, *, skip_special_tokens):
        assert not skip_special_tokens
        self.calls += 1
        return "".join(self.texts.get(id_) or chr(id_) for id_ in ids)

    def __call__(self, text):
        return self.encode(text, add_special_tokens=False)
