import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from inlaid import Encoder, InlaidError, Model
from inlaid.export import can_export, export
from support.conversations import noise
from support.paths import EXTRA_MODELS
from support.tiny import build


def test_the_decoders_shards_are_not_needed(tmp_path):
    checkpoint = build("kimi", tmp_path / "checkpoint")
    shard = (checkpoint / "model.safetensors").rename(checkpoint / "model-00002-of-00002.safetensors")
    places = dict.fromkeys(load_file(shard), shard.name)
    places["language_model.model.layers.1.mlp.experts.0.up_proj.weight_packed"] = "model-00001-of-00002.safetensors"
    (checkpoint / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    folder = export(checkpoint, tmp_path / "exported", dtypes=["fp32"], progress=False)

    encoder, picture = Encoder.from_pretrained(folder), noise(84, 56)
    (features,) = encoder.encode([picture])
    assert features.shape == (6, 40)
    np.testing.assert_array_equal(Encoder.from_pretrained(checkpoint, dtype="fp32").encode([picture])[0], features)
    with pytest.raises(InlaidError, match="only be loaded as an Encoder"):
        Model.from_pretrained(folder)


@pytest.mark.skipif(not (EXTRA_MODELS / "kimi-k2.5").is_dir(), reason="needs the published config")
def test_the_published_config_is_accepted():
    assert can_export(json.loads((EXTRA_MODELS / "kimi-k2.5/config.json").read_text()))
