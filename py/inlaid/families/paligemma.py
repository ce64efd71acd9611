"""PaliGemma: the pictures, then BOS, a prompt and a newline, and for training the reply that it should give."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from inlaid.core.host.values import Array
from inlaid.families import IGNORED, Batch, Folder, InputError, Media, Output, Plan, Side, register
from inlaid.families.steps import Resized, one_message, positions_from_one, stacked
from inlaid.prompt import PromptIndex, PromptIndexTargets

IMAGE, BOS = "<image>", "<bos>"


@register
class PaliGemma(Resized):
    model_types = ("paligemma",)
    processor_classes = ("PaliGemmaProcessor",)
    tags = {"image": IMAGE}
    markers = (BOS,)
    words = (*(f"<loc{n:04d}>" for n in range(1024)), *(f"<seg{n:03d}>" for n in range(128)))
    frame = ("", "")
    reply_apart = True
    template = one_message("it takes one user message, and a reply to train on as the option suffix", IMAGE)
    usual_padding = "left"
    per_call = ("suffix",)

    image_seq_length: Side = 256
    suffix: str | Sequence[str] | None = None  # the reply to train on: one for each row

    @classmethod
    def read(cls, folder: Folder) -> Mapping[str, Any]:
        values = super().read(folder)
        if not values.get("image_seq_length"):
            raise folder.error("unsupported_setting", "its image processor's settings have no image_seq_length")
        return values

    def plan(self, media: Media) -> Plan:
        return Plan(IMAGE * self.image_seq_length, IMAGE, [self.fit(media.picture).whole()])

    def targets(self, modality: str) -> Sequence[str | PromptIndex]:
        return IMAGE, PromptIndexTargets.start()

    def wrap(self, prompt: str, chat: bool) -> str:
        before, tag, text = prompt.rpartition(IMAGE)
        return f"{before}{tag}{BOS}{text}\n"

    def answers(self, rows: int) -> Sequence[str] | None:
        answers = [self.suffix] if isinstance(self.suffix, str) else self.suffix
        if answers is not None and len(answers) != rows:
            raise InputError("invalid_option", f"there are {len(answers)} suffix(es) for {rows} prompt(s)")
        return answers

    def tensors(self, batch: Batch) -> Mapping[str, Output]:
        return {
            "token_type_ids": batch.answer_mask.astype(np.int64),
            "pixel_values": stacked(batch.of("image")),
            "labels": np.where(batch.answer_mask, batch.input_ids, IGNORED),
        }

    def token_inputs(self, batch: Batch) -> Mapping[str, Array]:
        return {"position_ids": positions_from_one(batch)}

    def whole_spans(self, batch: Batch) -> Sequence[range]:
        if batch.answer_mask.any():
            raise InputError("invalid_option", "suffix is a reply to train on, so it cannot be given to generate one")
        return [range(batch.input_ids.shape[1])]
