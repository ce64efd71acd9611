"""LLaVA's original checkpoints, as Vertex AI's handler feeds them: one id of −200 a picture, and float16 pixels."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from inlaid.families import Batch, Family, Folder, Media, Output, Picture, Plan, Sheet, register
from inlaid.families.anyres import AnyResolution
from inlaid.families.steps import CLIP_COLOURS, gathered, padded, stacked

IMAGE, START, END = "<image>", "<im_start>", "<im_end>"

TEMPLATE = """\
{%- set who = 'user' if settings.conv_mode == 'vicuna_v1' else 'human' -%}
{%- if messages[0].role != 'system' -%}
  {{- 'A chat between a curious ' ~ who ~ ' and an artificial intelligence assistant. ' -}}
  {{- 'The assistant gives helpful, detailed, and polite answers to the ' ~ who ~ "'s questions. " -}}
{%- endif -%}
{%- for turn in messages -%}
  {%- if turn.role == 'system' and loop.first -%}
    {{- turn.content ~ ' ' -}}
  {%- elif turn.role not in ('user', 'assistant') -%}
    {{- raise_exception('it has no place for a ' ~ turn.role ~ ' message there') -}}
  {%- else -%}
    {{- turn.role | upper ~ ':' -}}
    {{- ' ' ~ turn.content ~ (' ' if turn.role == 'user' else '</s>') if turn.content -}}
  {%- endif -%}
{%- endfor -%}
{{- 'ASSISTANT:' if add_generation_prompt and messages[-1].role != 'assistant' -}}"""


@register
class OriginalLlava(AnyResolution):
    model_types = ("llava", "llava_llama", "llava_mistral")
    tags = {"image": IMAGE}
    markers = (START, END)
    sentinels = {IMAGE: -200}
    template = TEMPLATE
    after_tag = "\n"
    padding = "left"
    per_call = ("conv_mode", "image_aspect_ratio", "mm_use_im_start_end")
    fixed = {**Family.fixed, "use_square_size": False}

    image_aspect_ratio: str = "square"  # "pad", "anyres", or anything else for CLIP's crop alone
    mm_use_im_start_end: bool = False
    mm_patch_merge_type: Literal["flat", "spatial", "spatial_unpad"] = "flat"
    mm_vision_select_feature: Literal["patch", "cls_patch"] = "patch"
    conv_mode: Literal["llava_v1", "vicuna_v1"] = "llava_v1"

    @classmethod
    def recognises(cls, folder: Folder) -> bool:
        return super().recognises(folder) and (folder.model_type != "llava" or "mm_vision_tower" in folder.config)

    @classmethod
    def read(cls, folder: Folder) -> Mapping[str, Any]:
        """The picture settings are the vision tower's, and such a folder only names its tower."""
        name = str(folder.config.get("mm_vision_tower"))
        tower = re.search(r"clip-vit-(?:base|large)-patch(\d+)(?:-(\d+))?/?$", name)
        if not (tower or folder.image):
            problem = f"its vision tower {name!r} is not one of OpenAI's: add the tower's preprocessor_config.json"
            raise folder.error("model_file_missing", problem)
        patch, side = (int(tower[1]), int(tower[2] or 224)) if tower else (14, 224)
        values = {**CLIP_COLOURS, "size": side, "crop_size": side, "do_center_crop": True, "patch_size": patch}
        values |= {**folder.image, **folder.config}
        if isinstance(points := values.get("image_grid_pinpoints"), str) and re.fullmatch(r"[][()\d, ]+", points):
            values["image_grid_pinpoints"] = json.loads(points.replace("(", "[").replace(")", "]"))
        return values

    @property
    def anyres(self) -> bool:
        return self.image_aspect_ratio == "anyres"

    @property
    def canvases(self) -> Sequence[tuple[int, int]]:
        return self.image_grid_pinpoints

    def plan(self, media: Media) -> Plan:
        if self.anyres:
            return self.tiled(media.picture)
        picture = media.picture.pad_to_square(self.mean_colour) if self.image_aspect_ratio == "pad" else media.picture
        return self._plan([self.fit(picture).whole()])

    def tiled(self, picture: Picture) -> Plan:
        overview, tiles = self.tiles(picture)
        plan = self._plan([overview, tiles])
        if self.mm_patch_merge_type == "spatial_unpad":
            plan = plan._replace(features=self._plan([overview]).tokens + self.kept_cells(picture, tiles))
        return plan._replace(fields={"image_sizes": np.array([picture.width, picture.height], np.int64)})

    def _plan(self, sheets: Sequence[Sheet]) -> Plan:
        patches = (sheets[0].unit_width // self.patch_size) * (sheets[0].unit_height // self.patch_size)
        features = sum(sheet.units for sheet in sheets) * (patches + (self.mm_vision_select_feature == "cls_patch"))
        return Plan(START + IMAGE + END if self.mm_use_im_start_end else IMAGE, IMAGE, sheets, features=features)

    def detail_levels(self, media: Media) -> int:
        return super().detail_levels(media) if self.anyres else 0

    def costliest(self, modality: str) -> Iterable[Media]:
        return super().costliest(modality) if self.anyres else [Media("image", 512, 512)]

    def targets(self, modality: str) -> Sequence[str]:
        return (START + IMAGE + END, IMAGE) if self.mm_use_im_start_end else (IMAGE,)

    @property
    def stop(self) -> Sequence[str]:
        return ("</s>",)

    def tensors(self, batch: Batch) -> Mapping[str, Output]:
        images = batch.of("image")
        # The handler has no mask, and no batches. Rows that are padded need one.
        mask = {"attention_mask": None} if len(batch.input_ids) == 1 else {}
        if not self.anyres:
            return {**mask, "pixel_values": stacked(images, "float16")}
        pixels = padded([[image] for image in images], "float16")
        return {**mask, "pixel_values": pixels, "image_sizes": gathered(images, "image_sizes")}
