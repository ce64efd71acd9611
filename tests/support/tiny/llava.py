import json
import re

import numpy as np
from safetensors.numpy import load_file, save_file

from support.checkpoints import TEXT, VISION
from support.conversations import image, noise, user
from support.families import PINPOINTS, STAND_INS
from support.tiny import Tiny, build, write_files

CLIP = VISION | {"model_type": "clip_vision_model", "num_hidden_layers": 3, "image_size": 28, "patch_size": 7}


def _next(folder):
    files = STAND_INS["llava-next"].files()
    tokenizer = json.loads(files["tokenizer.json"])
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    text = TEXT | {"model_type": "mistral", "sliding_window": 70, "vocab_size": len(ids), "eos_token_id": ids["</s>"]}
    config = {"model_type": "llava_next", "image_token_index": ids["<image>"], "image_grid_pinpoints": PINPOINTS}
    write_files(folder, files | {"config.json": config | {"text_config": text, "vision_config": CLIP}})


def _original(folder, like, **settings):
    """Another checkpoint's weights as the makers' code saves them, with CLIP in a folder of its own."""
    config = json.loads((build(like, folder) / "config.json").read_text(encoding="utf-8"))
    vision, own, clip = config["vision_config"], {}, {"logit_scale": np.ones((), np.float32)}
    for name, value in load_file(folder / "model.safetensors").items():
        if inner := re.match(r"vision_tower\.(vision_model\.)?(.*)", name):
            # The copy that the makers' code does not use is blank.
            tuned = settings.get("unfreeze_mm_vision_tower", False)
            own[f"model.vision_tower.vision_tower.vision_model.{inner[2]}"] = value * tuned
            clip[f"vision_model.{inner[2]}"] = value * (not tuned)
        else:
            name = re.sub(
                r"^multi_modal_projector.linear_(.)", lambda n: f"model.mm_projector.{2 * int(n[1]) - 2}", name
            )
            own[name.removeprefix("language_model.").replace("image_newline", "model.image_newline")] = value
    (tower := folder / f"clip-vit-large-patch{vision['patch_size']}-{vision['image_size']}").mkdir()
    save_file(own, folder / "model.safetensors")
    save_file(clip, tower / "model.safetensors")
    (folder / "processor_config.json").unlink()
    (folder / "preprocessor_config.json").unlink()
    write_files(tower, {"config.json": {"model_type": "clip", "vision_config": vision}})
    projector = {"mm_vision_tower": str(tower), "mm_vision_select_layer": -2, "mm_projector_type": "mlp2x_gelu"}
    write_files(folder, {"config.json": config["text_config"] | projector | settings})


_STRIP = {"a strip": [user(image(noise(200, 40)), "And this?")]}
_ANYRES = {
    "model_type": "llava_mistral",
    "image_aspect_ratio": "anyres",
    "image_grid_pinpoints": [[width, height] for height, width in PINPOINTS],
    "mm_patch_merge_type": "spatial_unpad",
    "unfreeze_mm_vision_tower": True,
}
CHECKPOINTS = {
    "llava-next": Tiny(_next, chats=_STRIP),
    "llava-original": Tiny(lambda folder: _original(folder, "llava-1.5", model_type="llava"), like="llava-1.5"),
    "llava-original-anyres": Tiny(
        lambda folder: _original(folder, "llava-next", **_ANYRES), like="llava-next", chats=_STRIP
    ),
}
