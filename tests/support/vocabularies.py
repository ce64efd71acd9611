"""Small vocabularies that stand in for published ones. Each builder returns a file's bytes, the same every time.

`special` and `added` list the added tokens, as strings or `tokenizers.AddedToken`s. They take the ids after the
trained ones, in that order. `bos` and `eos` name tokens for the post-processor to put around a text.
"""

import json
from base64 import b64encode
from functools import cache

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from support.strings import awkward

PROSE = [
    "You are a helpful assistant. What is in this picture? Describe the image and the video in detail.",
    "USER: What does the photo show?\nASSISTANT: It's a cup of coffee on the table, and they're 12 or 345 more.\n\n",
    "system user model assistant User Assistant caption answer detect en 00:01.5 seconds frame  here    there",
]


def byte_level(special=(), added=(), *, bos=None, eos=None):
    """A `tokenizer.json` of byte-level BPE, as GPT-2, Qwen and BART have."""
    tokenizer = Tokenizer.from_str(_byte_level())
    return _finish(tokenizer, special, added, bos, eos)


def sentencepiece(special=(), added=(), *, bos=None, eos=None, prepend="never"):
    """A `tokenizer.json` of SentencePiece-style BPE with byte fallback. `<unk>` is 0.

    `prepend` says where a space goes before text: "never" as in Gemma, "first" at a prompt's start only, or "always"
    after every added token too, as in LLaVA.
    """
    trained = json.loads(_pieces())
    tokens = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), *trained["vocab"]]
    vocab = {token: index for index, token in enumerate(tokens)}
    merges = [tuple(pair) for pair in trained["merges"]]
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    if prepend == "first":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        before = [normalizers.Prepend("▁")] if prepend == "always" else []
        tokenizer.normalizer = normalizers.Sequence([*before, normalizers.Replace(" ", "▁")])
    strip = [] if prepend == "never" else [decoders.Strip(" ", left=1)]
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), *strip]
    tokenizer.decoder = decoders.Sequence(steps)
    return _finish(tokenizer, ["<unk>", *special], added, bos, eos)


def tiktoken_model(special=()):
    """A `tiktoken.model`, and the ids of `special`, which such a file does not hold."""
    ranks = tiktoken_ranks()
    data = b"".join(b"%s %d\n" % (b64encode(token), rank) for token, rank in ranks.items())
    return data, {token: len(ranks) + index for index, token in enumerate(special)}


def tiktoken_ranks():
    # A byte-level vocabulary writes printable bytes as themselves, and the others in order from U+0100.
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    unprintable = (byte for byte in range(256) if chr(byte) not in alphabet)
    byte_of = {sign: ord(sign) if ord(sign) < 256 else next(unprintable) for sign in alphabet}
    vocab = json.loads(_byte_level())["model"]["vocab"]
    return {bytes(byte_of[sign] for sign in token): rank for token, rank in vocab.items()}


def _corpus():
    return PROSE * 40 + awkward(1500, seed=0)


@cache
def _byte_level():
    tokenizer = Tokenizer(models.BPE())
    # Training across word boundaries gives merges that show any wrong split.
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=1500, initial_alphabet=alphabet, max_token_length=6, show_progress=False)
    tokenizer.train_from_iterator(_without_markup(_corpus()), trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer.to_str()


@cache
def _pieces():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    common = set("".join(PROSE) + "éß你好😀<>|/") | set(map(chr, range(32, 127)))
    lines = ["".join(filter(common.__contains__, line)) for line in _without_markup(_corpus())]
    trainer = trainers.BpeTrainer(vocab_size=600, initial_alphabet=sorted(common - {" "}), show_progress=False)
    tokenizer.train_from_iterator(lines, trainer)
    return json.dumps(json.loads(tokenizer.to_str())["model"])


def _without_markup(lines):
    """No merge may spell a control token, as none does in a published vocabulary."""
    return [line.replace("<", "") for line in lines]


def _finish(tokenizer, special, added, bos, eos):
    def exact(token):
        return AddedToken(token, normalized=False) if isinstance(token, str) else token

    tokenizer.add_special_tokens([exact(token) for token in special])
    tokenizer.add_tokens([exact(token) for token in added])
    if frame := [token for token in (bos, eos) if token]:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=[token for token in (bos, "$A", eos) if token],
            special_tokens=[(token, tokenizer.token_to_id(token)) for token in frame],
        )
    return tokenizer.to_str().encode()
