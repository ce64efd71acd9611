"""Janus and Janus-Pro: the picture shrunk into a grey square, between two markers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from inlaid.families import (
    Batch,
    DrawingRecipe,
    EncoderRun,
    Family,
    Folder,
    InputError,
    Media,
    Output,
    Plan,
    Side,
    register,
)
from inlaid.families.steps import CLIP_COLOURS, Size, padded, stacked

IMAGE, START, END = "<image_placeholder>", "<begin_of_image>", "<end_of_image>"
BOS, EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
PRO_ROLES, EARLY_ROLES = ("<|User|>", "<|Assistant|>"), ("User", "Assistant")
SYSTEM = (
    "You are a helpful language and vision assistant. You are able to understand the visual content that the user "
    "provides, and assist the user with a variety of tasks using natural language."
)

# The "deepseek" layout. Turns end with a blank line and the end token by turns, whoever speaks them.
TEMPLATE = """\
{%- set form = '<|%s|>' if settings.role_tokens else '%s' -%}
{%- set names = {'user': form % 'User', 'assistant': form % 'Assistant'} -%}
{%- set own = messages[0].role == 'system' -%}
{%- set system = messages[0].content | trim if own else (usual if settings.generation_mode == 'text') -%}
{%- filter trim -%}
  {{- system ~ '\\n\\n' if system -}}
  {%- for turn in (messages[1:] if own else messages) -%}
    {{- raise_exception('it has no place for a ' ~ turn.role ~ ' message there') if turn.role in ('system', 'tool') -}}
    {%- set role, text = names.get(turn.role, turn.role), turn.content | trim -%}
    {{- role ~ ': ' ~ text ~ loop.cycle('\\n\\n', '<｜end▁of▁sentence｜>') if text else role ~ ':' -}}
    {%- if loop.last and add_generation_prompt and 'User' in role -%}
      {{- role | replace('User', 'Assistant') ~ ':' -}}
    {%- endif -%}
  {%- endfor -%}
{%- endfilter -%}"""

Byte = Annotated[int, 0, 255]


class Janus(Family):
    """What DeepSeek's format and transformers' have in common."""

    tags = {"image": IMAGE}
    markers = (START, END, EOS, *PRO_ROLES)
    roles = {
        name: role
        for names in (PRO_ROLES, EARLY_ROLES)
        for name, role in zip(names, ("user", "assistant"), strict=True)
    }
    after_tag = "\n"
    padding = "left"
    published = {
        "prepare_inputs_embeds": "embeddings",
        "language_model": "decoder",
        "lm_head": "head",
        "gen_head": "image_head",
        "gen_img_embeds": "image_embeddings",
        "image_decode": "image_decoder",
    }
    per_call = ("num_image_tokens", "role_tokens", "generation_mode", "guidance", "use_default_system_prompt")
    fixed = {**Family.fixed, "do_pad": True, "sft_format": "deepseek"} | {
        "image_tag": IMAGE,
        "image_start_tag": START,
        "image_end_tag": END,
    }

    image_size: Side = 384
    size: Size | None = None  # another spelling of `image_size`, and so is `pad_size`
    pad_size: Size | None = None
    min_size: Side = 14
    background_color: tuple[Byte, Byte, Byte] | None = None  # the mean colour, unless it is given
    num_image_tokens: Side = 576
    role_tokens: bool = True  # whether "user" and "assistant" are written as Janus-Pro's tokens, or as plain words
    generation_mode: Literal["text", "image"] = "text"
    guidance: bool = False  # whether each row is followed by its unconditional twin

    @classmethod
    def read(cls, folder: Folder) -> Mapping[str, Any]:
        listed = str([folder.tokenizer.get(f"{kind}_special_tokens") for kind in ("additional", "extra")])
        early = IMAGE in listed and PRO_ROLES[0] not in listed and folder.model_type != "janus"
        return {**CLIP_COLOURS, "role_tokens": not early, **super().read(folder)}

    @classmethod
    def read_generation(cls, folder: Folder) -> Mapping[str, Any]:
        """The config's guidance is for drawing, and transformers does not apply it to text either."""
        return {**super().read_generation(folder), "guidance_scale": None}

    def updated(self, values: Mapping[str, Any], where: str = "") -> Self:
        changed = super().updated(values, where)
        given = [getattr(changed, name) for name in ("image_size", "size", "pad_size") if values.get(name) is not None]
        sides = {side for size in given for side in _numbers(size)}
        if len(sides) > 1:
            raise InputError("invalid_option", f"{where}image_size, size and pad_size must be one and the same square")
        if sides:
            changed.image_size = sides.pop()
        return changed

    def plan(self, media: Media) -> Plan:
        longest = max(media.width, media.height)
        width, height = (max(self._scaled(side, longest), self.min_size) for side in (media.width, media.height))
        picture = media.picture.resize(width, height, self.resample)
        square = picture.pad_to_square(self.background_color or self.mean_colour)
        return Plan(START + IMAGE * self.num_image_tokens + END, IMAGE, [square.whole()])

    def _scaled(self, side: int, longest: int) -> int:
        raise NotImplementedError

    def wrap(self, prompt: str, chat: bool) -> str:
        # A template for text-to-image writes the marker itself.
        return prompt + START if self.generation_mode == "image" and not (chat and prompt.endswith(START)) else prompt

    @property
    def stop(self) -> Sequence[str]:
        return (PRO_ROLES[0] if self.role_tokens else "User:", EOS)

    def encoder_runs(self, plan: Plan, most: int) -> Iterable[EncoderRun]:
        """The graph writes features over embeddings, so it is given a prompt of placeholders alone."""
        places = np.ones((1, self.num_image_tokens), np.bool_)
        feeds = {"input_ids": np.zeros(places.shape), "images_seq_mask": places, "images_emb_mask": places[None]}
        return [EncoderRun(range(1), (1, 1, 3, self.image_size, self.image_size), feeds)]

    def embedding_feeds(self, ids: NDArray[Any]) -> Mapping[str, NDArray[Any]]:
        return {
            "pixel_values": np.zeros((0, 0, 3, self.image_size, self.image_size)),
            "images_seq_mask": np.zeros(ids.shape),
            "images_emb_mask": np.zeros((len(ids), 1, 0)),
        }

    @property
    def drawing(self) -> DrawingRecipe:
        return DrawingRecipe({"generation_mode": "image", "guidance": True}, self.num_image_tokens)

    def _guided(self, batch: Batch) -> Mapping[str, Output]:
        """Each row, then a copy in which every id but the first and the last is padding."""
        if batch.items:
            raise InputError("invalid_option", "guidance is for text-to-image prompts, which have no pictures")
        ids, mask = batch.input_ids.repeat(2, axis=0), batch.attention_mask.repeat(2, axis=0)
        for row, present in zip(ids[1::2], batch.attention_mask, strict=True):
            row[np.flatnonzero(present)[1:-1]] = batch.pad_id
        return {"input_ids": ids, "attention_mask": mask}


@register
class DeepSeekJanus(Janus):
    """DeepSeek's own checkpoints, and the ONNX exports of them."""

    model_types = ("multi_modality",)
    processor_classes = ("VLChatProcessor",)
    frame = (BOS, "")
    template = f"{{% set usual = {SYSTEM!r} %}}{TEMPLATE}"

    add_special_token: bool = False  # keeps the tag before the start marker, where it also counts as a place

    def _scaled(self, side: int, longest: int) -> int:
        return int(side / longest * self.image_size)

    def plan(self, media: Media) -> Plan:
        plan = super().plan(media)
        return plan._replace(text=IMAGE + plan.text) if self.add_special_token else plan

    def tensors(self, batch: Batch) -> Mapping[str, Output]:
        if self.guidance:
            return self._guided(batch)
        rows = batch.by_row("image")
        counts = np.array([len(row) for row in rows])
        real = np.arange(counts.max()) < counts[:, None]
        return {
            "pixel_values": padded(rows),
            "images_seq_mask": batch.mask("image"),
            "images_emb_mask": real[:, :, None].repeat(self.num_image_tokens, axis=2),
        }


@register
class TransformersJanus(Janus):
    model_types = ("janus",)
    processor_classes = ("JanusProcessor",)
    template = "{% set usual = '' %}" + TEMPLATE

    use_default_system_prompt: bool = False

    @classmethod
    def read(cls, folder: Folder) -> Mapping[str, Any]:
        # transformers works the colour out from the mean, whatever the file says.
        return {**super().read(folder), "background_color": None}

    def _scaled(self, side: int, longest: int) -> int:
        return round(side * (self.image_size / longest))

    def wrap(self, prompt: str, chat: bool) -> str:
        if self.use_default_system_prompt and self.generation_mode == "text":
            return f"{SYSTEM}\n\n{prompt}"
        return super().wrap(prompt, chat)

    def tensors(self, batch: Batch) -> Mapping[str, Output]:
        return self._guided(batch) if self.guidance else {"pixel_values": stacked(batch.of("image"))}


def _numbers(size: Size) -> Sequence[int]:
    return [size] if isinstance(size, int) else list(size.values()) if isinstance(size, Mapping) else size
