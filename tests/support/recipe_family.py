"""A family whose pixels are the picture's own levels, after any `steps` that a test asks for."""

from collections.abc import Sequence
from typing import Any

from inlaid.families import Family, Pixels, Plan, register


@register
class Recipe(Family):
    model_types = ("recipe",)
    tags = {"image": "<image>"}

    steps: Sequence[Any] = ()

    def plan(self, media):
        picture = media.picture
        for name, *arguments in self.steps:
            picture = getattr(picture, name)(*arguments)
        return Plan("<image>", "<image>", [picture.whole()])

    def tensors(self, batch):
        shapes = [(3, item.plan.sheets[0].unit_height, item.plan.sheets[0].unit_width) for item in batch.items]
        return {f"levels_{item.number}": Pixels([[item]], shapes[item.number]) for item in batch.items}
