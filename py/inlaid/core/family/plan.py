"""What a family says about one picture or video, from its size alone. Nothing here touches a pixel.

Token counts, masks, truncation, cache keys and pixels all follow from one `Plan`, so they cannot disagree.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from inlaid.errors import InputError


class Picture(NamedTuple):
    """A recipe for an upright RGB picture: a frame of the source, and the steps that follow."""

    width: int
    height: int
    frame: int = 0
    parent: "Picture | None" = None
    step: tuple[Any, ...] = ("source",)

    def _then(self, width: int, height: int, *step: Any) -> "Picture":
        if width < 1 or height < 1:
            raise InputError("invalid_size", f"a {self.width}×{self.height} picture would become {width}×{height}")
        return Picture(width, height, self.frame, self, step)

    def resize(self, width: int, height: int, resample: int) -> "Picture":
        """Resize as Pillow does, horizontally first. `resample` is 1 (Lanczos), 2 (bilinear) or 3 (bicubic)."""
        if (width, height) == (self.width, self.height):
            return self
        return self._then(width, height, "resize", width, height, resample, 0, 0)

    def crop(self, left: int, top: int, width: int, height: int) -> "Picture":
        if left < 0 or top < 0 or left + width > self.width or top + height > self.height:
            raise InputError("invalid_size", f"a {width}×{height} crop does not fit {self.width}×{self.height} pixels")
        if (width, height) == (self.width, self.height):
            return self
        if self.parent and self.step[0] == "resize":  # compute only what is kept
            *resize, x, y = self.step
            return self.parent._then(width, height, *resize, x + left, y + top)
        return self._then(width, height, "crop", left, top)

    def pad(self, width: int, height: int, colour: Sequence[int] = (0, 0, 0), *, centre: bool = True) -> "Picture":
        """Place the picture on a larger canvas: in the middle (an odd pixel goes right or below), or top left."""
        if width < self.width or height < self.height:
            raise InputError("invalid_size", f"{self.width}×{self.height} pixels do not fit a {width}×{height} canvas")
        if (width, height) == (self.width, self.height):
            return self
        left, top = ((width - self.width) // 2, (height - self.height) // 2) if centre else (0, 0)
        return self._then(width, height, "pad", left, top, tuple(colour))

    def pad_to_square(self, colour: Sequence[int]) -> "Picture":
        side = max(self.width, self.height)
        return self.pad(side, side, colour)

    def resize_short_side(self, side: int, resample: int) -> "Picture":
        if self.width <= self.height:
            return self.resize(side, int(side * self.height / self.width), resample)
        return self.resize(int(side * self.width / self.height), side, resample)

    def crop_centre(self, width: int, height: int) -> "Picture":
        return self.crop((self.width - width) // 2, (self.height - height) // 2, width, height)

    def whole(self) -> "Sheet":
        """The picture as one (3, height, width) unit."""
        return Sheet((self,), self.width, self.height)

    def tiles(self, side: int) -> "Sheet":
        """The picture as (3, side, side) units, row by row."""
        return Sheet((self,), side, side)

    def patches(self, side: int, merge: int = 1) -> "Sheet":
        """The picture as (side, side, 3) units."""
        return Sheet((self,), side, side, merge, channels_last=True)


class Sheet(NamedTuple):
    """Pictures of one size, cut into units of shape (3, frames, unit height, unit width).

    Units go row by row; with `merge`, block by block of `merge`×`merge` units, and row by row within a block.
    """

    frames: tuple[Picture, ...]
    unit_width: int
    unit_height: int
    merge: int = 1
    channels_last: bool = False  # the units have the shape (frames, unit height, unit width, 3) instead

    @property
    def columns(self) -> int:
        return self.frames[0].width // self.unit_width

    @property
    def rows(self) -> int:
        return self.frames[0].height // self.unit_height

    @property
    def units(self) -> int:
        return self.rows * self.columns

    @property
    def unit_size(self) -> int:
        return 3 * len(self.frames) * self.unit_height * self.unit_width


class Plan(NamedTuple):
    text: str  # what stands for the item in the prompt
    embed: str  # the token in `text` whose places take the encoder's features
    sheets: Sequence[Sheet] = ()
    fields: Mapping[str, Any] = {}  # anything else that the family's `tensors` needs, such as a grid
    features: int = 0  # how many there are, where the model itself widens one place to hold them all
    sequences: Sequence[int] = ()  # the units' counts, where they form sequences that are each padded to one length

    @property
    def tokens(self) -> int:
        """How many positions take features."""
        return self.features or self.text.count(self.embed)

    @property
    def units(self) -> int:
        return sum(sheet.units for sheet in self.sheets)

    def by_sheet(self, units: range) -> Iterator[tuple[int, range]]:
        """The number of each sheet that has some of these units, and which of its own they are."""
        first = 0
        for number, sheet in enumerate(self.sheets):
            if inside := range(max(units.start - first, 0), min(units.stop - first, sheet.units)):
                yield number, inside
            first += sheet.units

    @property
    def by_frame(self) -> dict[int, list[Picture]]:
        """The distinct pictures that are made from each frame, in the frames' order."""
        pictures: dict[int, list[Picture]] = {}
        for picture in dict.fromkeys(picture for sheet in self.sheets for picture in sheet.frames):
            pictures.setdefault(picture.frame, []).append(picture)
        return dict(sorted(pictures.items()))


class Media(NamedTuple):
    """All that a family knows about an item when it plans."""

    kind: str  # "image", "video", or one of the family's own
    width: int = 0
    height: int = 0
    times: Sequence[float] = ()  # when each frame of a video is shown, in seconds
    rate: float = 0.0  # its frames a second
    sizes: Sequence[tuple[int, int]] = ()  # each frame's size, where the frames came as separate pictures
    data: Any = None  # the item itself, for a family's own modality

    @property
    def picture(self) -> Picture:
        return self.frame(0)

    def frame(self, index: int) -> Picture:
        width, height = self.sizes[index] if self.sizes else (self.width, self.height)
        return Picture(width, height, index)
