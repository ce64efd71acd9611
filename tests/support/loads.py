"""Loads from the stand-in hub in any runtime, and two versions of a model that differ in every file that matters."""

import json
from hashlib import sha256

import pytest

from inlaid import InlaidError
from inlaid.export import export
from support.checkpoints import tiny_smolvlm
from support.conversations import png, user, variant

MESSAGES = [user(png(40, 30), "Hi")]
QUICK = {"backoff": 0, "retries": 2}
WEIGHTS = ["onnx/decoder_model_merged.onnx", "onnx/embed_tokens.onnx", "onnx/vision_encoder.onnx"]


def failure(code, call, *arguments, **options):
    with pytest.raises(InlaidError) as caught:
        call(*arguments, **options)
    assert caught.value.code == code, caught.value
    return caught.value.message


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def write_version(folder, number):
    checkpoint = tiny_smolvlm(folder / "checkpoint", seed=number)
    edit(checkpoint / "preprocessor_config.json", image_mean=[0.5 - number / 10] * 3, do_image_splitting=False)
    edit(checkpoint / "generation_config.json", max_new_tokens=4 + number)
    template = json.loads((checkpoint / "chat_template.json").read_text())["chat_template"]
    edit(checkpoint / "chat_template.json", chat_template=f"v{number} {template}")
    return export(checkpoint, folder / "exported", dtypes=["fp32"], progress=False)


def without_manifest(folder, copy, **files):
    """As others publish their folders."""
    (variant(folder, copy, **files) / "inlaid.json").unlink()
    return copy


def behaviour(model):
    """All that a model does with one conversation. The model is then let go."""
    tensors = [*model.processor(MESSAGES).values(), *model.encode([png(40, 30)])]
    tokens = model.generate(MESSAGES).token_ids
    if not hasattr(model, "_core"):
        model.runtime.run("(model) => model.dispose()", model)
    return sha256(b"".join(tensor.tobytes() for tensor in tensors)).hexdigest()[:12], tokens


class Loader:
    """`static` loads by the folder's URL in place of its id on the hub."""

    def __init__(self, runtime, hub, static=False):
        self.runtime, self.hub, self.static = runtime, hub, static

    def address(self, name, **options):
        """The arguments of `from_pretrained`."""
        options = {"network": QUICK} | options
        if self.static:
            name = f"{self.hub.url}/static/{name}"
        elif self.runtime.name != "python":
            options["endpoint"] = self.hub.url
        return name, options

    def open(self, name, kind="model", **options):
        name, options = self.address(name, **options)
        return getattr(self.runtime, kind)(name, **options)

    def __call__(self, name, **options):
        return behaviour(self.open(name, **options))
