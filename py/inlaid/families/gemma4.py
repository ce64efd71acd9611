"""Gemma 4, for pictures: as many patches as a budget allows, in the picture's own proportions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, get_args

import numpy as np

from inlaid.core.family.markup import CallSyntax, Notation, Reasoning
from inlaid.core.host.values import Array
from inlaid.families import Batch, EncoderRun, Family, Media, Output, Plan, Side, register
from inlaid.families.steps import by_patch, enclosed_pictures, sequences, token_types

START, SOFT, END = "<|image>", "<|image|>", "<image|>"
VALUES = Notation(comma=",", key=("", ":"), quote='<|"|>')

Budget = Literal[70, 140, 280, 560, 1120]  # those that the model was trained with


@register
class Gemma4(Family):
    model_types = ("gemma4",)
    processor_classes = ("Gemma4Processor",)
    tags = {"image": SOFT}
    markers = (START, END)
    usual_padding = "left"
    reasoning = Reasoning("<|channel>thought\n", "<channel|>")
    call_syntax = CallSyntax(
        block=("<|tool_call>", "<tool_call|>"),
        call=("call:", "{", "}"),
        between="<tool_call|><|tool_call>",
        arguments=VALUES,
        nested=VALUES,
    )

    do_normalize: bool = False
    image_mean = 0.0
    image_std = 1.0
    patch_size: Side = 16
    pooling_kernel_size: Side = 3
    max_soft_tokens: Budget = 280

    def plan(self, media: Media) -> Plan:
        return self._plan(media, self.max_soft_tokens)

    def detail_levels(self, media: Media) -> int:
        return get_args(Budget).index(self.max_soft_tokens)

    def plan_at(self, media: Media, level: int) -> Plan:
        return self._plan(media, get_args(Budget)[level - 1])

    def costliest(self, modality: str) -> Iterable[Media]:
        return [Media("image", 2 * self.max_soft_tokens, 1)]

    def tensors(self, batch: Batch) -> Mapping[str, Output]:
        images = batch.of("image")
        positions = by_patch(images, "image_position_ids", -1)
        return {
            "mm_token_type_ids": token_types(batch),
            "pixel_values": sequences(images, positions),
            "image_position_ids": positions,
        }

    def encoder_runs(self, plan: Plan, most: int) -> Iterable[EncoderRun]:
        positions = plan.fields["image_position_ids"]
        feeds = {"pixel_position_ids": positions, "image_position_ids": positions}
        return [EncoderRun(range(plan.units), (*positions.shape[:2], plan.sheets[0].unit_size), feeds)]

    def token_inputs(self, batch: Batch) -> Mapping[str, Array]:
        return {"mm_token_type_ids": token_types(batch)}

    def whole_spans(self, batch: Batch) -> Sequence[range]:
        """Only the larger models attend both ways in a picture, but keeping it whole costs the others nothing."""
        return enclosed_pictures(batch)

    def _plan(self, media: Media, budget: int) -> Plan:
        cell = self.patch_size * self.pooling_kernel_size
        scale = math.sqrt(budget * cell**2 / (media.width * media.height))
        columns, rows = (math.floor(scale * side / cell) for side in (media.width, media.height))
        if not rows:
            columns, rows = min(media.width // media.height, budget), 1
        elif not columns:
            columns, rows = 1, min(media.height // media.width, budget)
        sheet = media.picture.resize(columns * cell, rows * cell, self.resample).patches(self.patch_size)
        positions = np.full((1, self.max_soft_tokens * self.pooling_kernel_size**2, 2), -1, np.int64)
        positions[0, : sheet.units] = np.indices((sheet.rows, sheet.columns)).reshape(2, -1)[::-1].T
        text = START + SOFT * (columns * rows) + END
        return Plan(text, SOFT, [sheet], {"image_position_ids": positions}, sequences=[sheet.units])
