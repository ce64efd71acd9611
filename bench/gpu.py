"""Holds a GPU's answers to the CPU's in float32. A check that fails ends the run."""

import numpy as np

from inlaid import InlaidError, Model
from support.paths import PHOTOS
from support.real_model import exported_smolvlm

PHOTO = PHOTOS / "coffee.png"
FIRST = [{"role": "user", "content": [{"type": "image", "image": PHOTO}, "What is in this picture?"]}]
# float16 may tip a close choice, after which two replies part for good.
TOKENS = {"max_new_tokens": 8, "min_new_tokens": 8}


def gpu(run):
    folder = run.model or exported_smolvlm(("fp32", "fp16", "q8"))
    try:
        model = Model.from_pretrained(folder, device=run.device)
    except InlaidError as error:
        raise SystemExit(error) from None
    exact = Model.from_pretrained(folder, device="cpu", dtype="fp32")
    reply, right = model.generate(FIRST, **TOKENS), exact.generate(FIRST, **TOKENS).token_ids
    ours, theirs = (own.encode(PHOTO)[0].ravel().astype(np.float64) for own in (model, exact))
    cosine = float(ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs))
    again, together = model.generate(FIRST, **TOKENS), model.batch([FIRST] * 32, **TOKENS)
    turned_off = [note for note in model.device_notes if note.startswith(model.device)]
    checks = {
        f"no fast path was turned off {turned_off}": not turned_off,
        f"the features' cosine, {cosine:.6f}, is 0.999 or better": cosine >= 0.999,
        f"the first tokens are the CPU's: {reply.text!r}": reply.token_ids == right,
        "a trimmed KV cache gives them too": again.cached_tokens > 0 and again.token_ids == right,
        "so does each row of a batch": all(own.token_ids == right for own in together),
    }
    for claim, holds in checks.items():
        print("ok    " if holds else "FAILED", claim)
    if not all(checks.values()):
        raise SystemExit(1)
    return {run.device: {"cosine": cosine}}
