"""Records what transformers on torch makes of the tiny checkpoints, in tests/data/golden. Inlaid has no part in it.

PYTHONPATH=tests .cache/torch/bin/python -m support.golden [NAME ...]
"""

import json
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
from PIL import Image
from safetensors import safe_open

from support.conversations import parts_of
from support.family_references import pictures_in, transformers
from support.reference import horizontal_first, resize
from support.tiny import GOLDEN, build, checkpoints

STEPS, TOP = 6, 8  # the tokens of a reply, and the likeliest ones that are kept for each
MARGIN = 1e-3  # the least lead of a greedy token, so that rounding cannot change a reply


def record(name, scratch):
    """The contents of a checkpoint's golden file."""
    tiny, found = checkpoints()[name], {}
    (bare := scratch / "bare").mkdir()
    tiny.write(bare)
    if not (bare / "model.safetensors").exists():
        found["shapes"] = _saved_shapes(bare)
    folder = build(name, scratch / "checkpoint", found.get("shapes"))
    if tiny.features:
        rows = {case: tiny.features(folder, messages) for case, messages in tiny.conversations().items()}
        return found | {"features": {case: _features(np.asarray(values)) for case, values in rows.items()}}
    model, found["replies"] = load_model(folder), {}
    for case, messages in tiny.conversations().items():
        inputs = (tiny.inputs or reference_inputs)(folder, messages, **tiny.options)
        found["replies"][case] = _reply(model, inputs, f"{name}, {case}")
    return found


def load_model(folder):
    import torch
    from transformers import AutoModelForImageTextToText

    # Only eager attention has every architecture's particulars, such as a soft cap.
    model, report = AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not report["missing_keys"], report
    return model.requires_grad_(False)


def reference_inputs(folder, messages, **options):
    """The tensors of transformers' own processor, with Pillow for all resizing."""
    from transformers import AutoImageProcessor, AutoProcessor

    processor = AutoProcessor.from_pretrained(folder)
    processor.image_processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
    with horizontal_first(), _pillow_for_torchvision():
        if not (clips := parts_of(messages, "video")):
            return transformers(folder, [messages], processor, **options)
        counts = [(len(clip["video"]), clip["fps"]) for clip in clips]
        metadata = [
            {"fps": fps, "total_num_frames": count, "duration": count / fps, "frames_indices": list(range(count))}
            for count, fps in counts
        ]
        return processor(
            text=processor.apply_chat_template([messages], add_generation_prompt=True),
            images=pictures_in(messages) or None,
            videos=[np.stack(clip["video"]) for clip in clips],
            videos_kwargs={"video_metadata": metadata},
            return_tensors="pt",
            **options,
        )


def feature_sample(rows):
    """A few columns of every row, which shift from row to row so that all the columns are seen."""
    columns = np.arange(4 * len(rows)).reshape(-1, 4) % rows.shape[1]
    return np.take_along_axis(rows, columns, axis=1)


@contextmanager
def _pillow_for_torchvision():
    import torch
    from transformers.image_processing_backends import TorchvisionBackend

    def with_pillow(_, image, size, resample=None, **__):
        planes = image.reshape(-1, *image.shape[-2:]).numpy()
        resized = [resize(Image.fromarray(plane), (size.width, size.height), int(resample)) for plane in planes]
        return torch.from_numpy(np.stack(resized)).reshape(*image.shape[:-2], size.height, size.width)

    with mock.patch.object(TorchvisionBackend, "resize", with_pillow):
        yield


def _saved_shapes(folder):
    from transformers import AutoConfig, AutoModelForImageTextToText

    AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(folder / "saved")
    with safe_open(folder / "saved/model.safetensors", "np") as file:
        return {name: file.get_slice(name).get_shape() for name in sorted(file.keys())}


def _reply(model, inputs, where):
    import torch

    inputs = {name: torch.as_tensor(value) for name, value in inputs.items() if name != "labels"}
    greedy = {"max_new_tokens": STEPS, "min_new_tokens": STEPS, "do_sample": False, "num_beams": 1}
    output = model.generate(**inputs, **greedy, output_logits=True, output_scores=True, return_dict_in_generate=True)
    best, second = torch.cat(output.scores).topk(2).values.T
    assert (best - second).min() > MARGIN, f"{where}: two tokens all but tie, so give the checkpoint another seed"
    logprobs, ids = torch.cat(output.logits).double().log_softmax(-1).topk(TOP)
    return {
        "prompt_tokens": inputs["input_ids"].shape[1],
        "tokens": output.sequences[0, -STEPS:].tolist(),
        "top_ids": ids.tolist(),
        "top_logprobs": logprobs.numpy().round(6).tolist(),
    }


def _features(rows):
    return {"shape": list(rows.shape), "sample": feature_sample(rows).astype(float).round(6).tolist()}


def _dumps(value, indent=""):
    """JSON with a line for each member of an object."""
    if not isinstance(value, dict):
        return json.dumps(value, separators=(",", ":"))
    members = [f"{indent} {json.dumps(key)}: {_dumps(member, indent + ' ')}" for key, member in value.items()]
    return "{\n" + ",\n".join(members) + f"\n{indent}}}"


if __name__ == "__main__":
    for name in sys.argv[1:] or [name for name, tiny in checkpoints().items() if not tiny.like]:
        with TemporaryDirectory() as scratch:
            (GOLDEN / f"{name}.json").write_text(_dumps(record(name, Path(scratch))) + "\n", encoding="utf-8")
