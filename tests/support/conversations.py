"""Short ways to write pictures and messages, and to compare results."""

import json
import shutil

import numpy as np
import pytest

from inlaid import InputError
from support.picture_files import save


def noise(width, height, seed=0):
    """`seed` is a number, or a generator to draw from."""
    random = seed if isinstance(seed, np.random.Generator) else np.random.default_rng([seed, width, height])
    return random.integers(256, size=(height, width, 3), dtype=np.uint8)


def png(width=90, height=60, seed=0):
    return save(noise(width, height, seed), "PNG", compress_level=1)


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


def parts_of(messages, kind):
    return [part for message in messages for part in message["content"] if part["type"] == kind]


def assert_same(ours, theirs):
    """The same names, types, shapes and bytes."""
    assert set(ours) == set(theirs)
    for name, value in theirs.items():
        assert (ours[name].dtype, ours[name].shape) == (value.dtype, value.shape), name
        assert ours[name].tobytes() == value.tobytes(), name


def assert_matches(found, expected, atol=1e-6):
    """Equal to a reference: floats within `atol`, and all else exactly."""
    assert sorted(found) == sorted(expected)
    for name, value in expected.items():
        value = np.asarray(value)
        if value.dtype == np.float32:
            np.testing.assert_allclose(found[name], value, rtol=0, atol=atol, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(found[name], value, err_msg=name, strict=True)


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
