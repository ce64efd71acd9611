"""The host's decoders of pictures and video."""

from collections.abc import Sequence
from typing import NotRequired, Protocol, TypedDict, final

from inlaid.core.host.values import Box, Ref, Tensor


class Header(TypedDict):
    """A picture's size as a person sees it, that is, after orientation."""

    width: int
    height: int


class Colour(TypedDict):
    """How colour is stored, in the code points of ITU-T H.273, where 2 means that the file does not say."""

    primaries: int
    transfer: int
    matrix: int
    full_range: bool


class Container(TypedDict):
    """What a picture file's structure says, as `inlaid.core.media.formats` reads it."""

    format: str
    complete: bool
    width: int  # before `crop` and `orientation`, which a decoder must not apply
    height: int
    orientation: int | None
    edits: list[tuple[int, int, bytes]]  # rising byte ranges that a decoder must not see, and what goes in their place
    frame: NotRequired[Box]  # where a GIF's first frame lies on its canvas
    crop: NotRequired[Box]  # the part of an AVIF or a HEIC that is shown
    colour: NotRequired[Colour]
    limited_grey: NotRequired[bool]  # whether an AVIF has luma alone, which runs from 16 to 235
    rare: NotRequired[str]  # its name with the features that some decoders lack, such as "TILED 12-BIT TIFF"
    spare_channel: NotRequired[bool]  # whether a TIFF's extra channel is not alpha, but a saved selection or the like
    premultiplied: NotRequired[bool]  # whether an AVIF's or a HEIC's colours are stored multiplied by alpha


@final
class Decoded(TypedDict):
    """A picture as its decoder leaves it. The core finishes it with graphs, the same way on every host."""

    pixels: Tensor  # uint8 (height, width, channels): grey, grey and alpha, RGB, or RGB and a fourth byte
    alpha: bool  # whether the last channel is straight alpha that may be below 255; otherwise a fourth is padding
    orientation: int  # the EXIF orientation, 1 to 8, that is still to be applied
    blue_first: NotRequired[bool]  # whether the colours are in the order BGR
    crop: NotRequired[Box]  # the core adds this and the next from the file's `Container`
    colour: NotRequired[Colour]


@final
class Planes(TypedDict):
    """A video frame's luma and chroma as its decoder leaves them."""

    samples: Tensor  # uint8 (lines, bytes in a line): the planes one below the other, each row on a line of its own
    width: int
    height: int
    bits: int  # above 8, a sample is two bytes with the low one first
    subsampling: tuple[int, int]  # how many pixels share a sample of chroma, across and down
    paired: bool  # whether the two chromas alternate in one plane
    colour: Colour
    orientation: NotRequired[int]


class ClipFile(TypedDict):
    """What a video file's structure says."""

    format: str
    aspect_in_bitstream: bool  # whether a Matroska file says that it does not know the shape of its pixels
    edit_lists: list[int]  # where the names of an MP4's `edts` boxes are. The core applies those, and no host may


class Clip(TypedDict):
    """A file's first video track, as it is stored."""

    track: int  # its id
    width: int  # before `pixel_aspect` and `orientation`
    height: int
    pixel_aspect: tuple[int, int]  # a pixel's width and height
    orientation: int
    ticks: list[int]  # each frame's presentation time, ascending. Nothing before the first key frame can be shown
    time_base: tuple[int, float]  # the seconds in a tick, as a fraction


class Pictures(Protocol):
    """Decoders. `file` holds a whole file's bytes. Each call raises `HostFailure` for a file it cannot read."""

    async def decode_ahead(self, file: Ref, container: Container) -> None:
        """Start on a file that `decode` is about to be asked for."""

    async def decode(self, file: Ref, container: Container | None) -> Decoded:
        """Decode the first frame to 8 bits, with no colour profile applied. A picture object has no container."""

    async def probe_video(self, file: Ref, structure: ClipFile) -> Clip: ...

    async def open_frames(self, file: Ref, structure: ClipFile, indices: Sequence[int]) -> Ref:
        """Start a stream of the frames at `indices`, which rise strictly and count through `Clip.ticks`."""

    async def next_frame(self, frames: Ref) -> Decoded | Planes: ...

    async def close_frames(self, frames: Ref) -> None: ...
