"""A family whose tensors are a video's own frames and their times."""

from collections.abc import Sequence

import numpy as np

from inlaid.families import Family, Pixels, Plan, register


@register
class Player(Family):
    model_types = ("recipe",)
    tags = {"video": "<image>"}

    frames: Sequence[int] = ()  # all, unless some are named

    def plan(self, media):
        numbers = [number % len(media.times) for number in self.frames] or range(len(media.times))
        return Plan("<image>", "<image>", [media.frame(number).whole() for number in numbers])

    def tensors(self, batch):
        (item,) = batch.items
        levels = Pixels([[item]], (item.plan.units, 3, item.media.height, item.media.width))
        return {"levels": levels, "times": np.array(item.media.times), "rate": np.array([item.media.rate])}
