"""Records what transformers on torch draws with the tiny Janus. Inlaid has no part in it.

PYTHONPATH=tests .cache/torch/bin/python -m support.golden_drawing
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from support.golden import MARGIN, load_model
from support.paths import ROOT
from support.tiny import build

FILE = ROOT / "tests/data/golden/drawing/janus.json"
PROMPT, SCALE = "A cup of coffee", 3


def record(scratch):
    import torch
    from transformers import AutoImageProcessor, AutoProcessor, ClassifierFreeGuidanceLogitsProcessor

    folder = build("janus", scratch / "checkpoint")
    model, processor = load_model(folder), AutoProcessor.from_pretrained(folder)
    messages = [{"role": "user", "content": [{"type": "text", "text": PROMPT}]}]
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    inputs = processor(text=text, generation_mode="image", return_tensors="pt")
    guided, guide = [], ClassifierFreeGuidanceLogitsProcessor.__call__

    def recording(*arguments):
        guided.append(guide(*arguments))
        return guided[-1]

    with mock.patch.object(ClassifierFreeGuidanceLogitsProcessor, "__call__", recording):
        tokens = model.generate(**inputs, generation_mode="image", do_sample=False, guidance_scale=SCALE)
    best, second = torch.cat(guided).topk(2).values.T
    assert (best - second).min() > MARGIN
    images = AutoImageProcessor.from_pretrained(folder, backend="pil")
    planes = model.decode_image_tokens(tokens).permute(0, 3, 1, 2)
    (pixels,) = images.postprocess(list(planes.numpy()), input_data_format="channels_first")["pixel_values"]
    return {
        "tokens": tokens[0].tolist(),
        "logits": torch.cat(guided).double().numpy().round(6).tolist(),
        "pixels": pixels.transpose(1, 2, 0).tolist(),
    }


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        FILE.parent.mkdir(exist_ok=True)
        FILE.write_text(json.dumps(record(Path(scratch)), separators=(",", ":")) + "\n", encoding="utf-8")
