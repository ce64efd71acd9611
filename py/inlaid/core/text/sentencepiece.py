"""Reads a SentencePiece `tokenizer.model`, which is all that older Llama checkpoints have, as a `tokenizer.json`.

Only Llama's kind is read: byte-pair encoding with byte fallback, and text left as it is but for its spaces.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import Any

from inlaid.core.folder import Folder
from inlaid.core.host.files import File
from inlaid.core.text.tokenizer_overrides import JOIN_PIECES, MARK_SPACES

FILE = "tokenizer.model"

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4  # kinds of piece
_BPE = 2


async def convert(folder: Folder, file: File) -> tuple[dict[str, Any], str]:
    """Every section of a `tokenizer.json`, and what the caller must put before a prompt's first text."""
    try:
        fields = list(_fields(await folder.host.read_file(file["ref"], file["size"])))
        pieces = [_piece(dict(_fields(value))) for number, value in fields if number == 1]
        trainer, normalizer = (dict(_fields(dict(fields).get(number, b""))) for number in (2, 3))
    except (IndexError, KeyError, TypeError, ValueError, AttributeError, struct.error):
        raise await folder.damaged(FILE, "it is not a SentencePiece model") from None
    bpe, byte_fallback = trainer.get(3) == _BPE, trainer.get(35)
    character_map, marks_start, trims_spaces = normalizer.get(2), normalizer.get(3, 1), normalizer.get(4, 1)
    if not (bpe and byte_fallback) or character_map or trims_spaces:
        raise folder.error("model_format", f"its {FILE} is not of Llama's kind: add a tokenizer.json")

    vocab = {text: number for number, (text, _, _) in enumerate(pieces)}
    added = {
        text: (vocab[text], kind != _USER_DEFINED) for text, _, kind in pieces if _UNKNOWN <= kind <= _USER_DEFINED
    }
    added |= {text: (number, True) for text, number in (await folder.read_json("added_tokens.json")).items()}
    for number, token in folder.tokenizer.get("added_tokens_decoder", {}).items():
        added[token["content"]] = int(number), bool(token.get("special"))

    # The legacy rule marks the text after every added token as a start; the later one only a prompt's own start.
    marks_start = marks_start and folder.tokenizer.get("add_prefix_space") is not False
    legacy = marks_start and folder.tokenizer.get("legacy") is not False
    bos = ["<s>"] * ("<s>" in vocab and folder.tokenizer.get("add_bos_token") is not False)
    eos = ["</s>"] * ("</s>" in vocab and bool(folder.tokenizer.get("add_eos_token")))
    unknown = next((text for text, _, kind in pieces if kind == _UNKNOWN), None)
    model = {"type": "BPE", "vocab": vocab, "merges": _merges(pieces), "unk_token": unknown, "byte_fallback": True}
    sections = _pipeline(model, added, bool(legacy), bool(marks_start)) | {"post_processor": _frame(bos, eos, vocab)}
    return sections, " " if marks_start and not legacy else ""


def _merges(pieces: list[tuple[str, float, int]]) -> list[list[str]]:
    """Every way to make a piece from two others, the best-scoring piece first."""
    scores = {text: score for text, score, kind in pieces if kind == _NORMAL}
    return [
        [text[:cut], text[cut:]]
        for text in sorted(scores, key=lambda text: -scores[text])
        for cut in range(1, len(text))
        if text[:cut] in scores and text[cut:] in scores
    ]


def _pipeline(
    model: Mapping[str, Any], added: Mapping[str, tuple[int, bool]], prepend: bool, strip: bool
) -> dict[str, Any]:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    listed = sorted((number, text, special) for text, (number, special) in added.items())
    normalizers = [{"type": "Prepend", "prepend": "▁"}] * prepend + [MARK_SPACES]
    decoders = JOIN_PIECES + [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] * strip
    return {
        "added_tokens": [{"id": n, "content": text, "special": special, **flags} for n, text, special in listed],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": None,
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": model,
    }


def _frame(before: list[str], after: list[str], vocab: Mapping[str, int]) -> dict[str, Any]:
    """A post-processor that puts tokens around a text."""
    opening, closing = ([{"SpecialToken": {"id": text, "type_id": 0}} for text in side] for side in (before, after))
    single = [*opening, {"Sequence": {"id": "A", "type_id": 0}}, *closing]
    special = {text: {"id": text, "ids": [vocab[text]], "tokens": [text]} for text in (*before, *after)}
    return {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": special}


def _piece(fields: Mapping[int, Any]) -> tuple[str, float, int]:
    """Its text, score and kind."""
    return fields[1].decode(), struct.unpack("<f", fields.get(2, bytes(4)))[0], fields.get(3, _NORMAL)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """A protocol buffer's field numbers, each with a number or with bytes."""
    at = 0

    def number() -> int:
        nonlocal at
        value = shift = 0
        while True:
            byte, at = message[at], at + 1
            value, shift = value | (byte & 127) << shift, shift + 7
            if byte < 128:
                return value

    while at < len(message):
        field, wire = divmod(number(), 8)
        if wire == 0:
            yield field, number()
            continue
        size = number() if wire == 2 else {1: 8, 5: 4}[wire]
        at += size
        if at > len(message):
            raise ValueError("a field runs past the end")
        yield field, message[at - size : at]
