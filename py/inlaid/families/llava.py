"""LLaVA-1.5 and LLaVA-NeXT in transformers' format: CLIP's patches, of one crop or of tiles."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from inlaid.families import Batch, Family, Folder, Media, Output, Picture, Plan, Side, Whole, register
from inlaid.families.anyres import AnyResolution
from inlaid.families.steps import CLIP_COLOURS, Resized, gathered, padded, stacked
from inlaid.families.vertex import read_instance

IMAGE = "<image>"


class Patches(Resized):
    tokenizer_as_written = True
    tags = {"image": IMAGE}
    fixed = {**Family.fixed, "image_token": IMAGE, "use_square_size": False}

    patch_size: Side = 14
    num_additional_image_tokens: Whole = 1
    vision_feature_select_strategy: Literal["default", "full"] = "default"

    @classmethod
    def read(cls, folder: Folder) -> Mapping[str, Any]:
        """Older folders leave the number of tokens to the model's own config."""
        vision, values = folder.config.get("vision_config") or {}, super().read(folder)
        siglip = "Siglip" in values.get("image_processor_type", "")
        implied = {
            "patch_size": vision.get("patch_size"),
            "num_additional_image_tokens": int("siglip" not in vision.get("model_type", "")),  # CLIP's class token
            "vision_feature_select_strategy": folder.config.get("vision_feature_select_strategy"),
            **({} if siglip else {**CLIP_COLOURS, "size": {"shortest_edge": 224}, "do_center_crop": True}),
        }
        return implied | {name: value for name, value in values.items() if value is not None}

    def conversation(self, given: Any) -> tuple[Any, Self]:
        return read_instance(given), self

    def features(self, picture: Picture) -> int:
        patches = (picture.width // self.patch_size) * (picture.height // self.patch_size)
        return patches + self.num_additional_image_tokens - (self.vision_feature_select_strategy == "default")


@register
class Llava(Patches):
    model_types = ("llava",)
    processor_classes = ("LlavaProcessor",)

    do_pad: bool = False  # pad to a square first, as the original does, so that the crop loses nothing

    @classmethod
    def recognises(cls, folder: Folder) -> bool:
        return super().recognises(folder) and "mm_vision_tower" not in folder.config

    @classmethod
    def read(cls, folder: Folder) -> Mapping[str, Any]:
        values = super().read(folder)
        # To any other image processor, `do_pad` means bringing a batch to one size, which it already has.
        return values if "Llava" in values.get("image_processor_type", "") else {**values, "do_pad": False}

    def plan(self, media: Media) -> Plan:
        picture = self.fit(media.picture.pad_to_square(self.mean_colour) if self.do_pad else media.picture)
        return Plan(IMAGE * self.features(picture), IMAGE, [picture.whole()])

    def tensors(self, batch: Batch) -> Mapping[str, Output]:
        return {"pixel_values": stacked(batch.of("image"))}


@register
class LlavaNext(Patches, AnyResolution):
    model_types = ("llava_next",)
    processor_classes = ("LlavaNextProcessor",)
    fixed = {**Patches.fixed, "do_pad": True}

    @property
    def canvases(self) -> Sequence[tuple[int, int]]:
        return [(width, height) for height, width in self.image_grid_pinpoints]

    def tiled(self, picture: Picture) -> Plan:
        overview, tiles = self.tiles(picture)
        tokens = self.features(overview.frames[0]) + self.kept_cells(picture, tiles)
        size = np.array([picture.height, picture.width], np.int64)
        return Plan(IMAGE * tokens, IMAGE, [overview, tiles], {"image_sizes": size})

    def feature_rows(self, plan: Plan) -> NDArray[np.int64]:
        height, width = plan.fields["image_sizes"].tolist()
        return self.joined_rows(plan, Picture(width, height))

    def tensors(self, batch: Batch) -> Mapping[str, Output]:
        images = batch.of("image")
        return {"pixel_values": padded([[image] for image in images]), "image_sizes": gathered(images, "image_sizes")}
