"""Short ways to write pictures and messages, and to compare results."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from inlaid import InputError


def noise(width, height, seed=0):
    return np.random.default_rng([seed, width, height]).integers(256, size=(height, width, 3), dtype=np.uint8)


def encoded(pixels, kind="PNG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def png(width=90, height=60, seed=0):
    return encoded(noise(width, height, seed), compress_level=1)


def image(source, **extras):
    return {"type": "image", "image": source, **extras}


def text(words):
    return {"type": "text", "text": words}


def turn(role, *parts):
    """Strings become text parts, and anything else but a part becomes a picture."""
    content = [text(p) if isinstance(p, str) else p if isinstance(p, dict) else image(p) for p in parts]
    return {"role": role, "content": content}


def user(*parts):
    return turn("user", *parts)


def assistant(*parts):
    return turn("assistant", *parts)


def assert_same(ours, theirs):
    assert set(ours) == set(theirs)
    for name, value in theirs.items():
        assert (ours[name].dtype, ours[name].shape) == (value.dtype, value.shape), name
        assert ours[name].tobytes() == value.tobytes(), name


def refusal(code, call, *arguments, **options):
    with pytest.raises(InputError) as caught:
        call(*arguments, **options)
    assert caught.value.code == code, caught.value
    return caught.value


def variant(folder, copy, **files):
    """A copy of a model folder. Each keyword is a JSON file's stem, with the keys to change in it."""
    shutil.copytree(folder, copy)
    for stem, changes in files.items():
        path = copy / f"{stem}.json"
        path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))
    return copy
