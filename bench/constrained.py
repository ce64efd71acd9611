"""What a constraint costs, with Qwen's vocabulary: PYTHONPATH=tests python -m bench.constrained [tokenizer.json]

The decoder has random weights and is far smaller than any Qwen, so the constraint's share of a token is overstated.
Random logits also break the grammar more often than a trained model does.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from tokenizers import Tokenizer

from inlaid.export import export
from support.checkpoints import tiny_smolvlm
from support.paths import EXTRA_MODELS
from support.runtimes import Node, Python

DECODER = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 12,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
}
MESSAGES = [{"role": "user", "content": "Describe a cup of coffee."}]
REPEATS, TOKENS = 5, 48

ALT_TEXT = {
    "type": "object",
    "properties": {
        "alt_text": {"type": "string", "maxLength": 125},
        "main_colour": {"enum": ["red", "green", "blue", "brown", "grey"]},
        "number_of_people": {"type": "integer", "minimum": 0, "maximum": 99},
        "contains_text": {"type": "boolean"},
    },
    "required": ["alt_text", "main_colour", "number_of_people", "contains_text"],
}
# No token of the first is forced, so it shows what one step costs.
SCHEMAS = {"one long string": {"type": "string", "minLength": 2000}, "alt text": ALT_TEXT}
SAMPLING = {"greedy": {}, "sampled": {"temperature": 0.7, "top_k": 20, "top_p": 0.8}}


def write_model(tokenizer, root):
    words = Tokenizer.from_file(str(tokenizer))
    checkpoint = tiny_smolvlm(
        root / "checkpoint", tie_word_embeddings=True, text_config=DECODER | {"vocab_size": words.get_vocab_size() + 64}
    )
    words.add_special_tokens(
        [*Tokenizer.from_file(str(checkpoint / "tokenizer.json")).get_added_tokens_decoder().values()]
    )
    words.save(str(checkpoint / "tokenizer.json"))
    (checkpoint / "generation_config.json").unlink()
    folder = export(checkpoint, root / "model", dtypes=["int8"], progress=False)
    shutil.rmtree(checkpoint)
    return folder


def compare(model, schema, sampling):
    """Medians of the reply's tokens, and of the milliseconds for it and for free text of as many tokens."""
    rows = []
    for seed in range(REPEATS):
        # Each salt has its own compiled grammars, so no reply gains from the work of an earlier one.
        options = {**sampling, "seed": seed, "cache_salt": f"{sampling} {seed}"}
        response_format = {"type": "json_schema", "json_schema": {"schema": schema}}
        limit = TOKENS if "minLength" in schema else 512
        reply = model.generate(MESSAGES, response_format=response_format, max_new_tokens=limit, **options)
        free = model.generate(MESSAGES, max_new_tokens=len(reply.token_ids), **options)
        assert len(free.token_ids) == len(reply.token_ids)
        rows.append((len(reply.token_ids), *(1000 * one.timings["generate"] for one in (reply, free))))
    return [median(column) for column in zip(*rows, strict=True)]


def main():
    tokenizer = Path(sys.argv[1]) if len(sys.argv) > 1 else EXTRA_MODELS / "qwen2-vl/tokenizer.json"
    with tempfile.TemporaryDirectory() as scratch:
        folder, node = write_model(tokenizer, Path(scratch)), Node()
        print(f"{'':36}{'tokens':>8}{'constrained, ms':>18}{'free, ms':>10}{'ratio':>8}")
        for runtime in (Python(), node):
            model = runtime.model(folder)
            model.generate(MESSAGES, max_new_tokens=4)
            first = model.generate(MESSAGES, choices=["yes", "no"]).timings["first_token"]
            print(f"{runtime.name}: the model's first constrained reply starts after {1000 * first:.0f} ms")
            for name, schema in SCHEMAS.items():
                for way, sampling in SAMPLING.items():
                    tokens, ours, free = compare(model, schema, sampling)
                    print(f"{f'  {name}, {way}':36}{tokens:8.0f}{ours:18.1f}{free:10.1f}{ours / free:8.2f}")
        node.close()


if __name__ == "__main__":
    main()
