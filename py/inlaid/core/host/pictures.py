"""The host's decoders of pictures and video."""

from collections.abc import Sequence
from typing import NotRequired, Protocol, TypedDict

from inlaid.core.host.values import Box, Ref, Tensor


class Header(TypedDict):
    """A picture's size as a person sees it, that is, after orientation."""

    width: int
    height: int


class Container(TypedDict):
    """What a picture file's structure says, as `inlaid.core.media.formats` reads it."""

    format: str
    complete: bool
    width: int  # before `orientation`
    height: int
    orientation: int | None  # from its EXIF, which a decoder must not apply
    edits: list[tuple[int, int, bytes]]  # rising byte ranges that a decoder must not see, and what goes in their place
    frame: NotRequired[Box]  # where a GIF's first frame lies on its canvas, or what an AVIF or a HEIC is cropped to
    spare_channel: NotRequired[bool]  # whether a TIFF's extra channel is not alpha, but a saved selection or the like
    premultiplied: NotRequired[bool]  # whether an AVIF's or a HEIC's colours are stored multiplied by alpha


class Decoded(TypedDict):
    """A picture as its decoder leaves it. The core finishes it with graphs, the same way on every host."""

    pixels: Tensor  # uint8 (height, width, channels): grey, grey and alpha, RGB, or RGB and a fourth byte
    alpha: bool  # whether the last channel is straight alpha that may be below 255; otherwise a fourth is padding
    orientation: int  # the EXIF orientation, 1 to 8, that is still to be applied
    blue_first: NotRequired[bool]  # whether the colours are in the order BGR


class Clip(TypedDict):
    """A video file's frames, read without decoding them."""

    width: int  # before `orientation`
    height: int
    orientation: int
    times: list[float]  # when each frame is shown, ascending, in seconds from the first


class Pictures(Protocol):
    """Decoders. `file` holds a whole file's bytes. Each call raises `HostFailure` for a file it cannot read."""

    async def decode_ahead(self, file: Ref, container: Container) -> None:
        """Start on a file that `decode` is about to be asked for."""

    async def decode(self, file: Ref, container: Container | None) -> Decoded:
        """Decode the first frame to 8 bits, with no colour profile applied. A picture object has no container."""

    async def probe_video(self, file: Ref, format: str) -> Clip: ...

    async def open_frames(self, file: Ref, format: str, indices: Sequence[int]) -> Ref:
        """Start a stream of the frames at `indices`, which rise strictly and count through `Clip.times`."""

    async def next_frame(self, frames: Ref) -> Decoded: ...

    async def close_frames(self, frames: Ref) -> None: ...
