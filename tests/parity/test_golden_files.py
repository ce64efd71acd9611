"""The committed golden files are what transformers gives today. `support.golden` says how to write them again."""

import numpy as np
import pytest

from support.golden import record
from support.tiny import GOLDEN, checkpoints, golden

pytestmark = pytest.mark.parity

RECORDED = [name for name, tiny in checkpoints().items() if not tiny.like]


def assert_current(found, kept, where):
    if isinstance(kept, dict):
        assert list(found) == list(kept), where
        for key in kept:
            assert_current(found[key], kept[key], f"{where}, {key}")
    else:
        np.testing.assert_allclose(found, kept, rtol=0, atol=3e-5, err_msg=where)


@pytest.mark.parametrize("name", RECORDED)
def test_a_golden_file_is_current(name, tmp_path):
    assert_current(record(name, tmp_path), golden(name), name)


def test_every_golden_file_has_its_checkpoint():
    assert {path.stem for path in GOLDEN.glob("*.json")} == set(RECORDED)
