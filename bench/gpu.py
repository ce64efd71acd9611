"""Checks a GPU against the CPU, for exactness and speed: `make gpu-check`. Exits with 1 if a check fails."""

import argparse
from time import perf_counter

import numpy as np

from inlaid import InlaidError, Model
from support.paths import PHOTOS, SMOLVLM

PHOTO = PHOTOS / "coffee.png"
FIRST = [{"role": "user", "content": [{"type": "image", "image": PHOTO}, "What is in this picture?"]}]
TOKENS = {"max_new_tokens": 32, "min_new_tokens": 32}


def measure(model):
    model.generate(FIRST, max_new_tokens=2, cache=False)  # a first run chooses kernels
    start = perf_counter()
    reply = model.generate(FIRST, **TOKENS)
    rate = (len(reply.token_ids) - 1) / (perf_counter() - start - reply.timings["first_token"])
    weights = "/".join(dict.fromkeys(model.dtypes.values()))
    first = reply.timings["first_token"]
    print(f"{model.device}, {weights}: first token {first:.2f} s, {rate:.0f} tokens/s: {reply.text!r}")
    return reply, model.encode(PHOTO)[0].ravel().astype(np.float64), model.processor(FIRST)["pixel_values"]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("model", nargs="?", default=SMOLVLM)
    parser.add_argument("--device", default="cuda", help="with cpu, this checks the float16 graphs and itself")
    parser.add_argument("--dtype", default="fp16")
    arguments = parser.parse_args()
    try:
        model = Model.from_pretrained(arguments.model, device=arguments.device, dtype=arguments.dtype)
    except InlaidError as error:
        raise SystemExit(error) from None
    reply, features, pixels = measure(model)
    exact, exact_features, exact_pixels = measure(Model.from_pretrained(arguments.model, device="cpu", dtype="fp32"))
    again = model.generate(FIRST, **TOKENS)
    start = perf_counter()
    together = model.batch([FIRST] * 32, **TOKENS)
    print(
        f"32 chats at once: {32 * len(reply.token_ids) / (perf_counter() - start):.0f} tokens/s",
        *model.device_notes,
        sep="\n",
    )
    cosine = features @ exact_features / np.linalg.norm(features) / np.linalg.norm(exact_features)
    # float16 may tip a close choice, after which two replies part for good.
    checks = {
        "the pixels are the same bytes": np.array_equal(pixels, exact_pixels),
        f"the features' cosine, {cosine:.6f}, is 0.999 or better": cosine >= 0.999,
        "the first 8 tokens are the same": reply.token_ids[:8] == exact.token_ids[:8],
        "a trimmed KV cache gives them too": again.cached_tokens > 0 and again.token_ids[:8] == exact.token_ids[:8],
        "so does each row of a batch": all(own.token_ids[:8] == exact.token_ids[:8] for own in together),
    }
    for claim, holds in checks.items():
        print("ok    " if holds else "FAILED", claim)
    raise SystemExit(not all(checks.values()))


main()
