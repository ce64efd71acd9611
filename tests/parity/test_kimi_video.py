"""Kimi-K2.5's exported encoder on the chunks of a video, against transformers."""

import numpy as np
import onnxruntime
import pytest

from inlaid import Processor
from inlaid.export import export
from support.conversations import noise
from support.tiny import build
from support.tiny.kimi import chunk_features

pytestmark = pytest.mark.parity


def test_a_chunks_frames_attend_to_each_other_and_are_pooled(tmp_path):
    checkpoint = build("kimi", tmp_path / "checkpoint")
    folder = export(checkpoint, tmp_path / "exported", dtypes=["fp32"], progress=False)
    processor = Processor.from_pretrained(folder)
    session = onnxruntime.InferenceSession(folder / "onnx/vision_encoder.onnx")
    for count in (1, 2, 4):
        frames = [noise(110, 50, seed) for seed in range(count)]
        inputs = processor.apply(None, {"vision_chunk": {"video_chunk": frames}})
        (ours,) = session.run(None, dict(inputs))
        np.testing.assert_allclose(ours, chunk_features(checkpoint, [frames]), rtol=0, atol=1e-4)
