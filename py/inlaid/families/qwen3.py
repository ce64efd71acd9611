"""Qwen3-VL and Qwen3.5: Qwen2-VL's pictures with larger patches, and video with its times in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

from inlaid.core.family.markup import CallSyntax, Notation, Reasoning
from inlaid.families import Count, Folder, InputError, Media, Placed, Plan, Positive, register
from inlaid.families.mrope import Block
from inlaid.families.qwen import END, PADS, START, STEP_TOKENS, USUAL_FPS, Qwen2VL
from inlaid.families.steps import spread


@register
class Qwen3VL(Qwen2VL):
    """Its video shares one area among all the frames, and each time step is a block with its time in words."""

    model_types = ("qwen3_vl", "qwen3_vl_moe")
    published_dtypes = {"embed_tokens": "q4f16", "vision_encoder": "fp16", "decoder_model_merged": "q4f16"}
    processor_classes: ClassVar[Sequence[str]] = ("Qwen3VLProcessor",)
    reasoning = Reasoning()
    call_syntax = CallSyntax()
    video_defaults = {
        "image_mean": 0.5,
        "image_std": 0.5,
        "patch_size": 16,
        "size": {"shortest_edge": 131072, "longest_edge": 786432},
    }

    fps: Positive | None = USUAL_FPS
    max_video_tokens: Count = STEP_TOKENS

    @classmethod
    def read_video(cls, folder: Folder) -> Mapping[str, Any]:
        return cls._video_settings(folder)

    def for_part(self, kind: str, values: Mapping[str, Any], where: str) -> Self:
        """On a video part, as Qwen's examples write it, `max_pixels` bounds each frame."""
        renamed = {"max_pixels": "max_frame_pixels"} if kind == "video" else {}
        return self.updated({renamed.get(name, name): value for name, value in values.items()}, where)

    def targets(self, modality: str) -> Sequence[str]:
        return (self.tags["video"], PADS["video"]) if modality == "video" else super().targets(modality)

    def _sample(self, total: int, rate: float) -> list[int]:
        count = int(total / rate * self.fps) if self.fps else total
        return spread(total, self.num_frames or min(max(count, self.min_frames), self.max_frames, total))

    def _area(self, frames: int) -> int:
        """The most pixels for so many frames together."""
        area = self.total_pixels * self.temporal_patch_size if self.total_pixels else self.max_pixels
        if self.cap_pixels_per_frame:
            area = frames * max(min(self.max_video_tokens * self.cell**2, area // frames), int(self.min_pixels * 1.05))
        filled = frames + -frames % self.temporal_patch_size
        return min(area, filled * self.max_frame_pixels) if self.max_frame_pixels else area

    def _frame_area(self, frames: int) -> int:
        return self._area(frames) // frames

    def _video(self, media: Media, frames: Sequence[int]) -> Plan:
        steps, span, width, height = self._steps(frames), self.temporal_patch_size, media.width, media.height
        if self.do_resize and len(frames) < span:
            raise InputError("invalid_source", f"a video needs at least {span} frames, and this has {len(frames)}")
        if self.do_resize and (scale := max(self.cell / height, self.cell / width)) > 1:
            width, height = int(width * scale), int(height * scale)
        plan = self._plan(media, frames, *self._size(width, height, self._area(len(frames)), len(steps) * span))
        block = START + plan.embed * (plan.tokens // len(steps)) + END
        times = [(media.times[step[0]] + media.times[step[-1]]) / 2 for step in steps]
        return plan._replace(text="".join(f"<{time:.1f} seconds>{block}" for time in times))

    def _blocks(self, item: Placed) -> Iterator[Block]:
        ((row, _, (_, rows, columns), _),) = super()._blocks(item)
        return (Block(row, offset, (1, rows, columns)) for offset in item.positions[:: rows * columns].tolist())


@register
class Qwen35(Qwen3VL):
    model_types = ("qwen3_5", "qwen3_5_moe")
    published_dtypes = {"embed_tokens": "q4", "vision_encoder": "fp16", "decoder_model_merged": "q4"}
    processor_classes = ()  # it has Qwen3-VL's
    tokenizer_class = "Qwen3_5Tokenizer"
    tokenizer_class_wins = True
    call_syntax = CallSyntax(  # XML, in which a string has no quotes
        call=("\n<function=", ">\n", "</function>\n"),
        arguments=Notation("", ("<parameter=", ">\n"), "\n</parameter>\n", quote="", words=("True", "False", "None")),
    )
