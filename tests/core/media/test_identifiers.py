"""`ProcessorInputs.get_mm_hashes`."""

import itertools
import re

import numpy as np
import pytest
from PIL import Image

from inlaid import InputError
from inlaid.prompt import ProcessorInputs


def one(item=b"x", uuid=None, model="m", modality="image", prompt="", tokenization=None, **options):
    inputs = ProcessorInputs(prompt, {modality: [item]}, {modality: [uuid]}, options, tokenization or {})
    return inputs.get_mm_hashes(model)[modality][0]


def palette_image(colours=(1, 2, 3), **info):
    picture = Image.new("P", (2, 2))
    picture.putpalette(colours)
    picture.info |= info
    return picture


def test_the_table():
    assert re.fullmatch("[0-9a-f]{64}", one())
    assert one(uuid="u") == "u"
    assert one(uuid="u", size=1) == one(b"other", uuid="u", size=1) != one("u", size=1)
    assert len({one(), one(b"y"), one(model="n"), one(modality="video"), one(size=1), one(size=2)}) == 6
    assert one(prompt="Hi", tokenization={"truncation": True}) == one()


def test_values_that_collide_elsewhere_all_differ():
    zeros = np.zeros(6, np.uint8)
    values = [
        "x",
        b"x",
        ["x"],
        {"0": "x"},
        {0: "x"},
        None,
        "",
        b"",
        [],
        {},
        0,
        0.0,
        False,
        "\0",
        "None",
        ["a", "b"],
        ["ab"],
    ]
    values += [{"ab": "c"}, {"a": "bc"}, zeros, zeros.reshape(2, 3), zeros.reshape(3, 2), zeros.view(np.int8), bytes(6)]
    values += [palette_image(), palette_image((3, 2, 1)), palette_image(transparency=0)]
    values += [Image.new("L", (2, 3)), Image.new("L", (3, 2))]
    for (m, a), (n, b) in itertools.combinations(enumerate(one(option=value) for value in values), 2):
        assert a != b, (values[m], values[n])
    assert one(option=[]) != one()


def test_order_does_not_matter_and_no_option_name_is_reserved():
    assert one(a=1, b={"x": 1, "y": 2}) == one(b={"y": 2, "x": 1}, a=1)
    assert len({one(), one(model_id="m"), one(image=b"x")}) == 3


def test_the_same_item_has_one_hash_with_or_without_a_uuid_map():
    assert ProcessorInputs("", {"image": [b"x"]}, {"video": ["unused"]}).get_mm_hashes("m") == {"image": [one()]}


@pytest.mark.parametrize(("items", "uuids"), [([object()], None), ([b"a", b"b"], ["u"]), ([None], None)])
def test_what_cannot_be_identified_is_refused(items, uuids):
    with pytest.raises(InputError):
        ProcessorInputs("", {"image": items}, {"image": uuids}).get_mm_hashes("m")
