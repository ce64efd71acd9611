"""Gemma 3: the picture squashed to a square and, with pan-and-scan, some crops along its long side."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from inlaid.core.host.values import Array
from inlaid.families import Batch, Filter, Folder, Media, Output, Picture, Plan, Positive, Side, register
from inlaid.families.steps import Resized, enclosed_pictures, positions_from_one, stacked, token_types

START, SOFT, END = "<start_of_image>", "<image_soft_token>", "<end_of_image>"


@register
class Gemma3(Resized):
    model_types = ("gemma3",)
    processor_classes = ("Gemma3Processor",)
    tokenizer_class = "GemmaTokenizer"
    tags = {"image": START}
    markers = (SOFT, END)
    usual_padding = "left"
    number_is_square = True

    resample: Filter = 2
    image_seq_length: Side = 256
    do_pan_and_scan: bool = False
    pan_and_scan_min_crop_size: Side = 256
    pan_and_scan_max_num_crops: Side = 4
    pan_and_scan_min_ratio_to_activate: Positive = 1.2

    @classmethod
    def read(cls, folder: Folder) -> Mapping[str, Any]:
        # Both files have the length, and the processor's is the one that counts. transformers never crops the centre.
        length = folder.processor.get("image_seq_length")
        return {**super().read(folder), "image_seq_length": length, "do_center_crop": False}

    def plan(self, media: Media) -> Plan:
        return self._plan(media.picture, self._crops(media.picture, self.pan_and_scan_max_num_crops))

    def detail_levels(self, media: Media) -> int:
        crops = self.plan(media).units - 1
        return crops and max(crops - 1, 1)

    def plan_at(self, media: Media, level: int) -> Plan:
        return self._plan(media.picture, self._crops(media.picture, level) if level > 1 else [])

    def costliest(self, modality: str) -> Iterable[Media]:
        side = self.pan_and_scan_min_crop_size
        ratio = max(self.pan_and_scan_max_num_crops, math.ceil(self.pan_and_scan_min_ratio_to_activate))
        return [Media("image", side * ratio, side)]

    def tensors(self, batch: Batch) -> Mapping[str, Output]:
        return {"token_type_ids": token_types(batch), "pixel_values": stacked(batch.of("image"))}

    def token_inputs(self, batch: Batch) -> Mapping[str, Array]:
        return {"position_ids": positions_from_one(batch), "token_type_ids": token_types(batch)}

    def whole_spans(self, batch: Batch) -> Sequence[range]:
        return enclosed_pictures(batch)

    def _plan(self, picture: Picture, crops: list[Picture]) -> Plan:
        # The newlines are text, so they merge with any beside them.
        text = block = f"\n\n{START}{SOFT * self.image_seq_length}{END}\n\n"
        if crops:
            text = f"Here is the original image {block} and here are some crops to help you see better "
            text += " ".join([block] * len(crops))
        return Plan(text, SOFT, [self.fit(part).whole() for part in (picture, *crops)])

    def _crops(self, picture: Picture, most: int) -> list[Picture]:
        long, short = max(picture.width, picture.height), min(picture.width, picture.height)
        count = min(most, max(2, min(long // self.pan_and_scan_min_crop_size, math.floor(long / short + 0.5))))
        length = math.ceil(long / count)
        thin = long / short >= self.pan_and_scan_min_ratio_to_activate
        if not (self.do_pan_and_scan and thin) or min(length, short) < self.pan_and_scan_min_crop_size:
            return []
        runs = [(start, min(length, long - start)) for start in range(0, long, length)]
        if picture.width >= picture.height:
            return [picture.crop(start, 0, size, short) for start, size in runs]
        return [picture.crop(0, start, short, size) for start, size in runs]
