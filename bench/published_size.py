"""Exports random weights at a model's published size, and has each runtime answer with them.

    PYTHONPATH=tests .cache/torch/bin/python -m bench.published_size Janus-Pro-1B --dtype q4 --runtimes node chromium

Each step has a process of its own, and its peak memory is that of the largest process among it and its children.
"""

import argparse
import json
import math
import re
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from timeit import repeat, timeit

import ml_dtypes
import numpy as np
import psutil
from safetensors.numpy import save_file

from bench.contenders import chromium
from inlaid.export import export
from support import runtimes
from support.conversations import image, noise, user
from support.golden import reference_inputs
from support.tiny import checkpoints, write_files

TOKENS, RACED_TOKENS = 8, 32


def sizes(names, *values):
    return dict(zip(names.split(), values, strict=True))


DECODER = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
# The tiny checkpoint that lends its tokenizer, and what the published files say in place of its own.
MODELS = {
    "Janus-Pro-1B": (
        "janus",
        {
            "config.json": {
                "text_config": sizes(DECODER, 102400, 2048, 5632, 24, 16, 16) | {"max_position_embeddings": 16384},
                "vision_config": sizes("hidden_size num_hidden_layers num_attention_heads", 1024, 24, 16)
                | sizes("image_size patch_size projection_dim num_image_tokens", 384, 16, 2048, 576),
                "vq_config": sizes("latent_channels base_channels channel_multiplier", 256, 128, [1, 1, 2, 2, 4])
                | sizes("num_res_blocks num_embeddings projection_dim image_token_embed_dim", 2, 16384, 2048, 2048),
            },
            "preprocessor_config.json": {"size": {"height": 384, "width": 384}},
            "processor_config.json": {"num_image_tokens": 576},
        },
    ),
    "Qwen3.5-0.8B": (
        "qwen3.5",
        {
            "config.json": {
                "tie_word_embeddings": True,
                "text_config": sizes(DECODER, 248320, 1024, 3584, 24, 8, 2)
                | sizes("head_dim linear_num_key_heads linear_num_value_heads", 256, 16, 16)
                | sizes("linear_key_head_dim linear_value_head_dim tie_word_embeddings", 128, 128, True)
                | {"layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 6}
                | {"rope_parameters": {"mrope_section": [11, 11, 10], "partial_rotary_factor": 0.25}},
                "vision_config": sizes("depth num_heads hidden_size intermediate_size", 12, 12, 768, 3072)
                | sizes("out_hidden_size num_position_embeddings", 1024, 2304),
            },
            "preprocessor_config.json": {"size": {"shortest_edge": 65536, "longest_edge": 16777216}},
        },
    ),
    "Qwen3-VL-2B": (
        "qwen3-vl",
        {
            "config.json": {
                "tie_word_embeddings": True,
                "text_config": sizes(DECODER, 151936, 2048, 6144, 28, 16, 8)
                | sizes("head_dim tie_word_embeddings", 128, True)
                | {"rope_parameters": {"mrope_section": [24, 20, 20]}},
                "vision_config": sizes("depth num_heads hidden_size intermediate_size", 24, 16, 1024, 4096)
                | sizes("out_hidden_size num_position_embeddings deepstack_visual_indexes", 2048, 2304, [5, 11, 17]),
            },
            "preprocessor_config.json": {"size": {"shortest_edge": 65536, "longest_edge": 16777216}},
        },
    ),
    "LFM2-VL-450M": (
        "lfm2",
        {
            "config.json": {
                "projector_hidden_size": 2560,
                "text_config": sizes(DECODER, 65536, 1024, 6656, 16, 16, 8)
                | sizes("block_ff_dim block_multiple_of conv_bias", 6656, 256, False)
                | {"layer_types": ["full_attention" if n in (2, 5, 8, 10, 12, 14) else "conv" for n in range(16)]},
                "vision_config": sizes("hidden_size intermediate_size num_hidden_layers", 768, 3072, 12)
                | sizes("num_attention_heads num_patches patch_size", 12, 256, 16),
            },
            "preprocessor_config.json": sizes("tile_size encoder_patch_size", 512, 16)
            | sizes("min_image_tokens max_image_tokens", 64, 256),
        },
    ),
    "Florence-2-base": (
        "florence2",
        {
            "config.json": {
                "text_config": sizes("vocab_size d_model max_position_embeddings", 51328, 768, 1024)
                | sizes("encoder_layers encoder_attention_heads encoder_ffn_dim", 6, 12, 3072)
                | sizes("decoder_layers decoder_attention_heads decoder_ffn_dim", 6, 12, 3072),
                "vision_config": sizes("depths embed_dim window_size", [1, 1, 9, 1], [128, 256, 512, 1024], 12)
                | sizes("num_heads num_groups", [4, 8, 16, 32], [4, 8, 16, 32])
                | sizes("projection_dim max_position_embeddings", 768, 50),
            },
            "preprocessor_config.json": {"size": {"height": 768, "width": 768}, "image_seq_length": 577},
            "generation_config.json": {"num_beams": 1, "early_stopping": False},
        },
    ),
}


def merged(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: merged(old.get(key), value) for key, value in new.items()}


def write_checkpoint(name, folder):
    """transformers gives the tensors' names and shapes. Returns how many weights there are."""
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText

    tiny, changes = MODELS[name]
    checkpoints()[tiny].write(folder)
    write_files(folder, {file: merged(json.loads((folder / file).read_text()), new) for file, new in changes.items()})
    with torch.device("meta"):
        model = AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(folder))
    tied = model.all_tied_weights_keys
    shapes = {key: tuple(tensor.shape) for key, tensor in model.state_dict().items() if key not in tied}
    normal = np.random.default_rng(0).standard_normal(1_000_003, np.float32)

    def weight(shape):
        values = normal * math.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.5 + 0.1 * normal
        return np.resize(values.astype(ml_dtypes.bfloat16), shape)

    save_file({key: weight(shape) for key, shape in shapes.items()}, folder / "model.safetensors", {"format": "pt"})
    return sum(map(math.prod, shapes.values()))


def peak_memory():
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    peaks = [re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{each.pid}/status").read_text()) for each in family]
    return max(int(peak[1]) for peak in peaks if peak) * 1024


def exporting(checkpoint, out, dtype):
    start = perf_counter()
    export(checkpoint, out, dtypes=[dtype], progress=False)
    size = sum(path.stat().st_size for path in out.glob("onnx/*"))
    return f"{perf_counter() - start:.1f} s, {size / 1e6:,.0f} MB, peak {peak_memory() / 1e6:,.0f} MB"


def answering(runtime, folder, dtype, messages, race):
    with ExitStack() as stack:
        start = perf_counter()
        if runtime == "torch":
            import torch
            from transformers import AutoModelForImageTextToText

            model = AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype)
            reference_inputs(folder, messages)  # The processor's imports belong to the load.

            def answer(tokens):
                inputs = {key: torch.as_tensor(value) for key, value in reference_inputs(folder, messages).items()}
                inputs["pixel_values"] = inputs["pixel_values"].to(model.dtype)
                model.generate(**inputs, max_new_tokens=tokens, min_new_tokens=tokens)
        else:
            host = runtimes.Python()
            if runtime != "python":
                host = stack.enter_context(
                    closing((runtimes.Node if runtime == "node" else stack.enter_context(chromium()))())
                )
            model = host.model(folder, dtype=dtype)

            def answer(tokens):
                reply = model.generate(messages, max_new_tokens=tokens, min_new_tokens=tokens, cache=False)
                assert len(reply.token_ids) == tokens

        loaded = perf_counter() - start
        times = f"load {loaded:.1f} s, a picture and {TOKENS} tokens {timeit(lambda: answer(TOKENS), number=1):.1f} s"
        if race:
            first, more = (min(repeat(partial(answer, tokens), number=1, repeat=2)) for tokens in (1, 1 + RACED_TOKENS))
            times += f", then first token {first:.2f} s and {RACED_TOKENS / (more - first):.0f} tokens/s"
        return f"{times}, peak {peak_memory() / 1e6:,.0f} MB"


def apart(step, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(step, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--dtype", nargs="+", default=["q4"])
    parser.add_argument("--runtimes", nargs="*", default=[], choices=[*runtimes.NAMES, "torch"])
    parser.add_argument("--torch-dtype", default="float32")
    parser.add_argument("--race", action="store_true", help="also time the first token and the rest, when warm")
    arguments = parser.parse_args()
    messages, race = [user(image(noise(640, 480)), "What is in this picture?")], arguments.race
    with TemporaryDirectory() as home:
        (checkpoint := Path(home) / "checkpoint").mkdir()
        print(f"{arguments.model}: {apart(write_checkpoint, arguments.model, checkpoint):,} weights", flush=True)
        for dtype in arguments.dtype:
            print(f"{dtype}, export: {apart(exporting, checkpoint, out := Path(home) / 'out', dtype)}", flush=True)
            for runtime in (runtime for runtime in arguments.runtimes if runtime != "torch"):
                print(f"{dtype}, {runtime}: {apart(answering, runtime, out, dtype, messages, race)}", flush=True)
        if "torch" in arguments.runtimes:
            dtype = arguments.torch_dtype
            print(f"{dtype}, torch: {apart(answering, 'torch', checkpoint, dtype, messages, race)}")


if __name__ == "__main__":
    main()
