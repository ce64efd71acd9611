"""LLaVA's original checkpoints, as Vertex AI's handler feeds them: one id of −200 a picture, and float16 pixels."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from inlaid.families import Batch, Family, Folder, Media, Output, Picture, Plan, Sheet, register
from inlaid.families.anyres import AnyResolution
from inlaid.families.steps import CLIP_COLOURS, gathered, padded, stacked
from inlaid.families.vertex import Instance, read_instance

IMAGE, PATCH, START, END = "<image>", "<im_patch>", "<im_start>", "<im_end>"

ConvMode = Literal["llava_v1", "vicuna_v1", "llava_llama_2", "mistral_instruct", "chatml_direct"]

# LLaVA chooses a conversation by words in the model's name. Yi-34B is the name in llava-v1.6-34b's config.
CONV_MODES: Mapping[str, ConvMode] = {
    "llama-2": "llava_llama_2",
    "mistral": "mistral_instruct",
    "v1.6-34b": "chatml_direct",
    "yi-34b": "chatml_direct",
}

TEMPLATE = """\
{%- set mode, own = settings.conv_mode, messages[0].role == 'system' -%}
{%- set turns = messages[1:] if own else messages -%}
{%- set asks = add_generation_prompt and messages[-1].role != 'assistant' -%}
{%- for turn in turns if turn.role not in ('user', 'assistant') -%}
  {{- raise_exception('it has no place for a ' ~ turn.role ~ ' message there') -}}
{%- endfor -%}
{%- if mode == 'chatml_direct' -%}
  {{- '<|im_start|>system\\n' ~ (messages[0].content if own else 'Answer the questions.') ~ '<|im_end|>' -}}
  {%- for turn in turns -%}
    {{- '<|im_start|>' ~ turn.role ~ '\\n' ~ (turn.content ~ '<|im_end|>' if turn.content) -}}
  {%- endfor -%}
  {{- '<|im_start|>assistant\\n' if asks -}}
{%- elif mode in ('llava_llama_2', 'mistral_instruct') -%}
  {%- set usual = 'You are a helpful language and vision assistant. You are able to understand the visual content '
    'that the user provides, and assist the user with a variety of tasks using natural language.' -%}
  {%- set system = messages[0].content if own else (usual if mode == 'llava_llama_2') -%}
  {%- for turn in turns if turn.content -%}
    {%- if turn.role == 'user' -%}
      {{- ('<s>' if mode == 'llava_llama_2' and not loop.first) ~ '[INST] ' -}}
      {{- ('<<SYS>>\\n' ~ system ~ '\\n<</SYS>>\\n\\n' if system and loop.first) ~ turn.content ~ ' [/INST]' -}}
    {%- else -%}
      {{- raise_exception("the first turn must be the user's") if loop.first else ' ' ~ turn.content ~ ' </s>' -}}
    {%- endif -%}
  {%- endfor -%}
{%- else -%}
  {%- set who = 'user' if mode == 'vicuna_v1' else 'human' -%}
  {%- set usual = 'A chat between a curious ' ~ who ~ ' and an artificial intelligence assistant. '
    'The assistant gives helpful, detailed, and polite answers to the ' ~ who ~ "'s questions." -%}
  {{- (messages[0].content if own else usual) ~ ' ' -}}
  {%- for turn in turns -%}
    {{- turn.role | upper ~ ':' -}}
    {{- ' ' ~ turn.content ~ (' ' if turn.role == 'user' else '</s>') if turn.content -}}
  {%- endfor -%}
  {{- 'ASSISTANT:' if asks -}}
{%- endif -%}"""


@register
class OriginalLlava(AnyResolution):
    model_types = ("llava", "llava_llama", "llava_mistral")
    tokenizer_as_written = True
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
    conv_mode: ConvMode | None = None
    model_name: str = ""  # chooses a chat's conversation where `conv_mode` is not given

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
        base = "mistral" if folder.model_type == "llava_mistral" else folder.config.get("_name_or_path")
        values |= {"model_name": base, **folder.image, **folder.config}
        if (ratio := values.get("image_aspect_ratio")) != "anyres" and "anyres" in str(ratio):
            raise folder.error("unsupported_setting", f"its image_aspect_ratio {ratio!r} is of a later LLaVA")
        if isinstance(points := values.get("image_grid_pinpoints"), str) and re.fullmatch(r"[][()\d, ]+", points):
            values["image_grid_pinpoints"] = json.loads(points.replace("(", "[").replace(")", "]"))
        return values

    @classmethod
    def templates(cls, folder: Folder) -> Mapping[str, str]:
        """A template in the tokenizer's config came with the language model, and LLaVA was not trained on it."""
        templates = dict(super().templates(folder))
        if templates["default"] == folder.tokenizer.get("chat_template"):
            templates |= {"default": TEMPLATE, "tokenizer": templates["default"]}
        return templates

    @classmethod
    def tokenizer_files(cls, folder: Folder) -> Sequence[str]:
        """LLaVA's loader takes the slow tokenizer, except for Mistral."""
        fast_first = super().tokenizer_files(folder)
        return fast_first if folder.model_type == "llava_mistral" else fast_first[::-1]

    @classmethod
    def added_tokens(cls, folder: Folder, size: int) -> Sequence[str]:
        return (PATCH, START, END) if folder.config.get("mm_use_im_patch_token", True) else (START, END)

    def conversation(self, given: Any) -> tuple[Any, Self]:
        messages = read_instance(given)
        usual = "llava_v1" if isinstance(messages, Instance) else self._chat_mode
        return messages, self.updated({"conv_mode": self.conv_mode or usual})

    @property
    def _chat_mode(self) -> ConvMode:
        return next((mode for word, mode in CONV_MODES.items() if word in self.model_name.lower()), "llava_v1")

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

    def feature_rows(self, plan: Plan) -> NDArray[np.int64] | None:
        unpad = self.mm_patch_merge_type == "spatial_unpad"
        if not self.anyres:
            return np.arange(plan.tokens) if unpad else None  # without the encoder's newline
        if self.mm_patch_merge_type == "flat":
            return None
        return self.joined_rows(plan, Picture(*plan.fields["image_sizes"].tolist()) if unpad else None)

    def detail_levels(self, media: Media) -> int:
        return super().detail_levels(media) if self.anyres else 0

    def costliest(self, modality: str) -> Iterable[Media]:
        return super().costliest(modality) if self.anyres else [Media("image", 512, 512)]

    def targets(self, modality: str) -> Sequence[str]:
        return (START + IMAGE + END, IMAGE) if self.mm_use_im_start_end else (IMAGE,)

    @property
    def stop(self) -> Sequence[str]:
        return ("<|im_end|>",) if (self.conv_mode or self._chat_mode) == "chatml_direct" else ("</s>",)

    def tensors(self, batch: Batch) -> Mapping[str, Output]:
        images = batch.of("image")
        # The handler has no mask, and no batches. Rows that are padded need one.
        mask = {"attention_mask": None} if len(batch.input_ids) == 1 else {}
        if not self.anyres:
            return {**mask, "pixel_values": stacked(images, "float16")}
        pixels = padded([[image] for image in images], "float16")
        return {**mask, "pixel_values": pixels, "image_sizes": gathered(images, "image_sizes")}
