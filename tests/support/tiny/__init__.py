"""Tiny random checkpoints that keep each architecture's particulars, made without torch.

Every module in this folder has `CHECKPOINTS`, a dict of `Tiny` by name, and is found by being here.
`support.golden` records what transformers makes of them, and tests/core/generation/test_golden.py holds us to that.
"""

import json
import math
import pkgutil
import zlib
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file

from support.conversations import assistant, image, noise, user
from support.paths import ROOT

GOLDEN = ROOT / "tests/data/golden"
WIDE, TALL = noise(150, 90), noise(70, 130)


class Tiny(NamedTuple):
    # write(folder) makes the config, tokenizer and processor files. If it makes no model.safetensors, each weight that
    # transformers would save is filled by `random_weight`.
    write: Callable
    weights: Callable | None = None  # takes those weights by name, and gives them rescaled, renamed or added to
    seed: int = 0
    like: str = ""  # for a format that transformers lacks: the checkpoint whose weights and golden values it has
    options: dict = {}  # for the processor, ours and transformers'
    turns: bool = True  # whether it takes more than one message
    images: int = 2  # the most pictures in one prompt
    video: bool = False
    reuses: bool = True  # whether an edited turn goes on from the cached part before the edit
    chats: dict = {}  # conversations by name, beside the usual ones or in their place. None takes one away
    inputs: Callable | None = None  # inputs(folder, messages) gives transformers' tensors, where the usual way does not
    features: Callable | None = None  # for an encoder alone: features(folder, messages) gives the reference's rows

    def conversations(self):
        question = user("Look: ", image(WIDE), "What is in this picture?")
        chats = {"one picture": [question]}
        if self.images > 1:
            chats["two pictures"] = [user(image(TALL), "and", image(WIDE), "How do they differ?")]
        if self.turns:
            chats["text alone"] = [user("Hello there")]
            chats["follow-up"] = [question, assistant("A cup."), user("What colour is the cup?")]
            chats["edited turn"] = [question, assistant("A cup."), user("What is under it?")]
        else:
            chats["edited turn"] = [user("Look: ", image(WIDE), "What is under it?")]
        if self.video:
            clip = {"type": "video", "video": [noise(90, 60, seed) for seed in range(6)], "fps": 2}
            chats["video"] = [user(clip, "Is it in ", image(TALL), "too?")]
        return {name: messages for name, messages in (chats | self.chats).items() if messages}


@cache
def collected(attribute):
    """The dicts of that name in this folder's modules, joined."""
    modules = [import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
    entries = [entry for module in modules for entry in getattr(module, attribute, {}).items()]
    assert len(dict(entries)) == len(entries), f"two modules use one name in {attribute}"
    return dict(entries)


def checkpoints():
    return collected("CHECKPOINTS")


def golden(name):
    return json.loads((GOLDEN / f"{checkpoints()[name].like or name}.json").read_text(encoding="utf-8"))


def build(name, folder, shapes=None) -> Path:
    """Write a whole checkpoint. `shapes` are its weights' by name, if not those in its golden file."""
    tiny, folder = checkpoints()[name], Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tiny.write(folder)
    if (folder / "model.safetensors").exists():
        return folder
    if tiny.like:
        tensors = load_file(build(tiny.like, folder.with_name(f"{folder.name}-like")) / "model.safetensors")
    else:
        shapes = shapes or golden(name)["shapes"]
        tensors = {key: random_weight(key, shape, tiny.seed) for key, shape in shapes.items()}
    tensors = tiny.weights(tensors) if tiny.weights else tensors
    save_file({key: np.array(value, order="C") for key, value in tensors.items()}, folder / "model.safetensors")
    return folder


def random_weight(name, shape, seed=0):
    """Each product keeps its input's scale, so every layer, and the picture, has a say in the next token."""
    values = np.random.default_rng([seed, zlib.crc32(name.encode())]).standard_normal(shape, np.float32)
    if name.endswith("bias"):
        return 0.1 * values
    if len(shape) < 2:  # a norm's scale, or the like
        return np.asarray(1 + 0.1 * values)
    if "pos" in name and "embed" in name:
        return 0.3 * values
    # Attention is sharp, since a flat average over the prompt would all but hide the picture.
    gain = 2 if name.endswith(("q_proj.weight", "lm_head.weight", "embed_tokens.weight")) else 1
    return gain * math.prod(shape[1:]) ** -0.5 * values


def write_files(folder, files):
    """`files` are by name: bytes, text, or a dict for JSON."""
    for name, content in files.items():
        content = json.dumps(content) if isinstance(content, dict) else content
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
