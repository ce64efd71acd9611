import json

import numpy as np
import pytest

from support.golden_drawing import FILE, record

pytestmark = pytest.mark.parity


def test_transformers_still_draws_what_was_recorded(tmp_path):
    now, kept = record(tmp_path), json.loads(FILE.read_text(encoding="utf-8"))
    assert now["tokens"] == kept["tokens"]
    np.testing.assert_allclose(now["logits"], kept["logits"], atol=5e-5)
    np.testing.assert_allclose(now["pixels"], kept["pixels"], atol=1)
