"""Video files in CPython, through PyAV."""

import io
import re
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from inlaid.core.host.pictures import Clip, ClipFile, Colour, Decoded, Planes
from inlaid.core.host.values import HostFailure
from inlaid.native.sources import Encoded

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

_DEMUXERS = {"MP4": "mov", "MPEG-TS": "mpegts"}  # the rest have the format's own name
_INDEXED = ("MP4", "MATROSKA")  # these give every frame's time, and seek exactly
_PLANAR = re.compile(r"(?:yuv[aj]?(?P<chroma>420|422|444)|gbr)p(?:(?P<bits>9|1\d)le)?")
_FULL_RANGE = 2
# The EXIF orientation for the signs of a display matrix's a, b, c and d.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


class Videos:
    """The host's services for video."""

    async def probe_video(self, file: Encoded, structure: ClipFile) -> Clip:
        return _probe(file.data, structure["format"])

    async def open_frames(self, file: Encoded, structure: ClipFile, indices: Sequence[int]) -> Any:
        return _frames(file.data, structure["format"], indices)

    async def next_frame(self, frames: Generator[Decoded | Planes, None, None]) -> Decoded | Planes:
        for frame in frames:
            return frame
        raise HostFailure("incomplete")

    async def close_frames(self, frames: Generator[Decoded | Planes, None, None]) -> None:
        frames.close()


def _probe(data: bytes, format: str) -> Clip:
    """Only the first frame is decoded: PyAV gives the rotation there."""
    with _open(data, format) as (container, stream):
        orientation = _orientation(next(container.decode(stream)))
    with _open(data, format) as (container, stream):
        aspect, base = stream.sample_aspect_ratio or Fraction(1), stream.time_base or Fraction(1)
        return {
            "track": stream.id,
            "width": stream.width,
            "height": stream.height,
            "pixel_aspect": (aspect.numerator, aspect.denominator),
            "orientation": orientation,
            "ticks": sorted(_timeline(container, stream)[0]),
            "time_base": (base.numerator, base.denominator),
        }


def _frames(data: bytes, format: str, indices: Sequence[int]) -> Iterator[Decoded | Planes]:
    """The frames at rising `indices`, one in memory at a time."""
    with _open(data, format) as (container, stream):
        ticks, keys = _timeline(container, stream)
        # A raw stream that was copied into a container has B-frames, and times that know nothing of them.
        timed = format in _INDEXED and not (stream.codec_context.has_b_frames and ticks == sorted(ticks))
    with _open(data, format) as (container, stream):
        stream.thread_type, ticks = "AUTO", sorted(ticks)
        targets = [ticks[index] for index in indices]
        for frame in _by_time(container, stream, targets, keys) if timed else _by_count(container, stream, indices):
            yield _samples(frame)


def _samples(frame: "VideoFrame") -> Decoded | Planes:
    """The frame's planes as they are, if they are laid out as WebCodecs would give them."""
    if frame.format.is_rgb or frame.format.has_palette:
        if not _PLANAR.fullmatch(frame.format.name):
            pixels = np.ascontiguousarray(frame.to_ndarray(format="rgba"))
            return {"pixels": pixels, "alpha": bool(pixels[..., 3].min() < 255), "orientation": 1}
    elif not _PLANAR.fullmatch(frame.format.name):
        frame = frame.reformat(format="yuv444p12le")
    match = _PLANAR.fullmatch(frame.format.name)
    assert match
    bits, planes = int(match["bits"] or 8), frame.planes[:3]
    size = (bits + 7) // 8
    samples, at = np.empty((sum(plane.height for plane in planes), frame.width * size), np.uint8), 0
    for plane in planes:
        rows = np.frombuffer(cast(bytes, plane), np.uint8).reshape(plane.height, -1)
        samples[at : (at := at + plane.height), : plane.width * size] = rows[:, : plane.width * size]
    colour: Colour = {
        "primaries": frame.color_primaries,
        "transfer": frame.color_trc,
        "matrix": 0 if frame.format.is_rgb else frame.colorspace or 2,
        "full_range": frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj"),
    }
    return {
        "samples": samples,
        "width": frame.width,
        "height": frame.height,
        "bits": bits,
        "subsampling": {"420": (2, 2), "422": (2, 1)}.get(match["chroma"], (1, 1)),
        "paired": False,
        "colour": colour,
    }


@contextmanager
def _open(data: bytes, format: str) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    demuxer = _DEMUXERS.get(format, format.lower())
    try:
        import av
    except ImportError:
        raise HostFailure("unavailable", "video needs PyAV; run pip install 'inlaid[video]'") from None
    try:
        options = {"protocol_whitelist": "none", "ignore_editlist": "1"}
        with av.open(io.BytesIO(data), "r", demuxer, container_options=options, metadata_errors="ignore") as container:
            cover = av.stream.Disposition.attached_pic
            stream = next((stream for stream in container.streams.video if not stream.disposition & cover), None)
            if stream is None:
                raise HostFailure("damaged", "it has no video track")
            if stream.codec_context is None:
                raise HostFailure("unsupported", "UNKNOWN CODEC")
            yield container, stream
    except HostFailure:
        raise
    except StopIteration:
        raise HostFailure("damaged", "its first frame cannot be decoded") from None
    except Exception as error:  # FFmpeg reports some damage as a lack of memory
        raise HostFailure("damaged", getattr(error, "strerror", None) or str(error)) from error


def _timeline(container: "InputContainer", stream: "VideoStream") -> tuple[list[int], list[int]]:
    """The times of the frames in the order that they are stored in, and the rising times of the key frames."""
    ticks, keys = [], []
    for packet in container.demux(stream):
        # AVI has decoding times only.
        tick = packet.dts if packet.pts is None or container.format.name == "avi" else packet.pts
        if tick is not None and packet.size:
            if packet.is_keyframe:
                keys.append(tick)
            if keys and tick >= keys[0]:
                ticks.append(tick)
    return ticks, sorted(keys)


def _by_time(
    container: "InputContainer", stream: "VideoStream", targets: Sequence[int], keys: Sequence[int]
) -> Iterator["VideoFrame"]:
    frame: Any = None
    for target in targets:
        key = keys[max(bisect_right(keys, target) - 1, 0)]
        if frame is None or key > frame.pts:
            container.seek(key, stream=stream)
            decoded, frame = container.decode(stream), None
        while frame is None or frame.pts < target:
            frame = next(decoded, None)
            if frame is None:
                raise HostFailure("damaged", "some of its frames cannot be decoded")
        yield frame


def _by_count(container: "InputContainer", stream: "VideoStream", indices: Sequence[int]) -> Iterator["VideoFrame"]:
    decoded = enumerate(container.decode(stream))
    for index in indices:
        frame = next((frame for position, frame in decoded if position == index), None)
        if frame is None:
            raise HostFailure("damaged", "some of its frames cannot be decoded")
        yield frame


def _orientation(frame: "VideoFrame") -> int:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    a, b, _, c, d = np.sign(np.frombuffer(bytes(matrix), np.int32)[:5]).tolist()
    return _ORIENTATIONS.get((a, b, c, d), 1)
