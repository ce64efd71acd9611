"""A tiny model that writes whatever text it is told to: `model.generate([user(say("Hello"))]).text == "Hello"`.

The last `say` of a conversation counts, in any message, so a tool's result can script the answer to it. The text may
spell special tokens and broken UTF-8, and is followed by the end token. The decoder keeps ids as its keys, and prefers
the longest token that goes on with the script. If a constraint leads it off the script, it wants to end its reply.
"""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from tokenizers import AddedToken, Tokenizer, decoders

from inlaid.export import export
from support.checkpoints import PARTS, tiny_smolvlm

NIBBLES, START = [chr(0x24D0 + digit) for digit in range(16)], "\u24e2"
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = sorted(set(range(256)) - set(_PRINTABLE))
BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {chr(256 + n): byte for n, byte in enumerate(_OTHERS)}
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]

# ChatML, with tools in the Hermes format and a switch for reasoning.
TEMPLATE = (
    "{% if tools %}<|im_start|>system\nTools: {{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n"
    "{% if turn.reasoning_content %}<think>\n{{ turn.reasoning_content }}\n</think>\n\n{% endif %}"
    "{% if turn.content %}" + PARTS + "{% endif %}"
    "{% for call in turn.tool_calls or [] %}"
    '<tool_call>\n{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}\n'
    "</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{{ '<think>\\n' if enable_thinking }}{% endif %}"
)

EMBED = """embed (int64[B, S] input_ids) => (float[B, S, WIDTH] inputs_embeds) {
    inputs_embeds = Gather(table, input_ids)
}"""
DECODER = """decoder (
    float[B, S, WIDTH] inputs_embeds, int64[B, T] attention_mask, float[B, 1, P, 1] "past_key_values.0.key"
) => (float[B, 1, SIZE] logits, float[B, 1, T, 1] "present.0.key") {
    number = Gather <axis = 2> (inputs_embeds, zero)
    sign = Gather <axis = 2> (inputs_embeds, one)
    is_token = Equal(sign, signature)
    fresh = Where(is_token, number, unknown)
    keys = Reshape(fresh, column)
    "present.0.key" = Concat <axis = 2> ("past_key_values.0.key", keys)
    numbers = Reshape("present.0.key", flat)
    ids = Cast <to = 7> (numbers)

    is_start = Gather(starts, ids)
    start = ArgMax <select_last_index = 1> (is_start)
    first = Add(start, one)
    after_start = Slice(ids, first, far)
    nibbles = Gather(nibble_of, after_start)
    padded = Concat <axis = 0> (nibbles, ending)
    end = ArgMax(padded)

    is_turn = Gather(turns, ids)
    turn = ArgMax <select_last_index = 1> (is_turn)
    last_turn = Slice(ids, turn, far)
    lengths = Gather(length_of, last_turn)
    length = ReduceSum(lengths)
    window = Add(length, offsets)
    doubled = Add(window, window)
    high_at = Min(doubled, end)
    low_at = Add(high_at, one)
    high = Gather(padded, high_at)
    low = Gather(padded, low_at)
    shifted = Mul(high, sixteen)
    joined = Add(shifted, low)
    script = Min(joined, over)

    same = Equal(spelling, script)
    fits = Or(same, past_spelling)
    counted = Cast <to = 1> (fits)
    matched = ReduceMin <axes = [1], keepdims = 0> (counted)
    scores = Mul(matched, reward)
    total = ReduceSum(ids)
    which = Mod(total, base_count)
    base = Gather(bases, which)
    raised = Add(scores, base)
    logits = Reshape(raised, row)
}"""


def say(text):
    """A message's text that makes the model write `text`, a string or bytes.

    The script is the whole of the turn, so it has to begin with whatever the prompt has written of that already.
    """
    data = text.encode() if isinstance(text, str) else text
    return START + "".join(NIBBLES[int(digit, 16)] for digit in data.hex())


def scripted_model(folder, template=TEMPLATE, header="<|im_start|>assistant\n", tokenizer=None, special=(), noise=None):
    """An exported SmolVLM folder with a scripted decoder. `header` is a special token and the text up to the reply."""
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = tiny_smolvlm(scratch)
        (checkpoint / "chat_template.json").write_text(json.dumps({"chat_template": template}))
        folder = export(checkpoint, Path(folder), dtypes=["fp32"], progress=False)
    own = Tokenizer.from_file(str(folder / "tokenizer.json"))
    words = Tokenizer.from_buffer(tokenizer) if tokenizer else own
    words.add_special_tokens([*own.get_added_tokens_decoder().values(), *special])
    words.add_tokens([AddedToken(text, normalized=False) for text in MARKERS if text not in special])
    words.save(str(folder / "tokenizer.json"))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"image_token_id": words.token_to_id("<image>")}))
    return script(folder, header, "<end_of_utterance>", noise)


def script(folder, header, end, noise=None):
    """Put scripted graphs in place of an exported folder's language model. `end` is its end token.

    With a generator for `noise` there is no script. The logits are random, and the same in every runtime to the bit.
    """
    words = Tokenizer.from_file(str(folder / "tokenizer.json"))
    words.add_tokens([AddedToken(text, normalized=False) for text in [*NIBBLES, START]])
    words.save(str(folder / "tokenizer.json"))
    config, size = json.loads((folder / "config.json").read_text()), words.get_vocab_size()
    config["text_config"]["vocab_size"], width = size, config["text_config"]["hidden_size"]
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": words.token_to_id(end)}))

    def where(*tokens):
        return np.isin(np.arange(size + 1), [words.token_to_id(token) for token in tokens])

    spelled = [list(data) for data in token_bytes(words)]
    lengths = np.array([*map(len, spelled), 0])  # the last id stands for a picture's features
    spelled[words.token_to_id(end)] = [256]
    spelling = np.array([own + [-1] * (lengths.max() - len(own)) for own in spelled])
    nibble_of = np.full(size + 1, 256)
    nibble_of[where(*NIBBLES)] = range(16)
    table = np.zeros((size, width), np.float32)
    table[:, 0], table[:, 1] = range(size), 12345
    bases = noise.normal(0, 3, (211, size)) if noise else 20 * where(end)[None, :-1]
    constants = {
        "zero": 0,
        "one": 1,
        "sixteen": 16,
        "over": 256,
        "ending": [256, 256],
        "far": [1 << 30],
        "column": [1, 1, -1, 1],
        "flat": [-1],
        "row": [1, 1, -1],
        "signature": np.float32(12345),
        "unknown": np.float32(size),
        "starts": where(START).astype(np.float32),
        "turns": where(words.encode(header, add_special_tokens=False).tokens[0]).astype(np.float32),
        "nibble_of": nibble_of,
        "length_of": lengths,
        "offsets": np.arange(spelling.shape[1]) - len(header.encode()),
        "spelling": spelling,
        "past_spelling": spelling < 0,
        "reward": (np.zeros(size) if noise else 40 + 20 * lengths[:-1]).astype(np.float32),
        "bases": bases.astype(np.float32),
        "base_count": len(bases),
    }
    for name, source, values in (
        ("embed_tokens", EMBED, {"table": table}),
        ("decoder_model_merged", DECODER, constants),
    ):
        text = source.replace("WIDTH", str(width)).replace("SIZE", str(size))
        model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 17]>' + text)
        model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), key) for key, v in values.items())
        onnx.save(model, folder / f"onnx/{name}.onnx")
    (folder / "inlaid.json").unlink()  # it now runs as others' folders do
    return folder


def token_bytes(words):
    """The bytes of each token of a `tokenizers.Tokenizer`."""

    def spell(number):
        name = words.id_to_token(number)
        if number in added:
            return name.encode()
        if isinstance(words.decoder, decoders.ByteLevel):
            return bytes(BYTE_OF[sign] for sign in name)
        return bytes([int(name[1:-1], 16)]) if re.fullmatch("<0x..>", name) else name.replace("▁", " ").encode()

    added = words.get_added_tokens_decoder()
    return [spell(number) for number in range(words.get_vocab_size())]
