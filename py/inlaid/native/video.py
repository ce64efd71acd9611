"""Video files in CPython, through PyAV."""

import io
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from inlaid.core.host.pictures import Clip, Decoded
from inlaid.core.host.values import HostFailure
from inlaid.native.sources import Encoded

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

_DEMUXERS = {"MP4": "mov", "MPEG-TS": "mpegts"}  # the rest have the format's own name
_INDEXED = ("MP4", "MATROSKA")  # these give every frame's time, and seek exactly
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

    async def probe_video(self, file: Encoded, format: str) -> Clip:
        return probe_video(file.data, format)

    async def open_frames(self, file: Encoded, format: str, indices: Sequence[int]) -> Any:
        return frames(file.data, format, indices)

    async def next_frame(self, frames: Generator[Decoded, None, None]) -> Decoded:
        for frame in frames:
            return frame
        raise HostFailure("incomplete")

    async def close_frames(self, frames: Generator[Decoded, None, None]) -> None:
        frames.close()


def probe_video(data: bytes, format: str) -> Clip:
    """Only the first frame is decoded: PyAV gives the rotation there."""
    with _open(data, format) as (container, stream):
        width, height = stream.width, stream.height
        ticks, _ = _timeline(container, stream)
        times = [float((tick - ticks[0]) * (stream.time_base or 1)) for tick in ticks]
    with _open(data, format) as (container, stream):
        orientation = _orientation(next(container.decode(stream)))
    return {"width": width, "height": height, "orientation": orientation, "times": times}


def frames(data: bytes, format: str, indices: Sequence[int]) -> Iterator[Decoded]:
    """The frames at rising `indices`, one in memory at a time."""
    with _open(data, format) as (container, stream):
        width, height = stream.width, stream.height
        stream.thread_type = "AUTO"
        for frame in (_by_time if format in _INDEXED else _by_count)(container, stream, indices):
            # A recording may change size part-way; the core has planned for one.
            pixels = frame.to_ndarray(format="rgb24", width=width, height=height)
            yield {"pixels": np.ascontiguousarray(pixels), "alpha": False, "orientation": _orientation(frame)}


@contextmanager
def _open(data: bytes, format: str) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    demuxer = _DEMUXERS.get(format, format.lower())
    try:
        import av
    except ImportError:
        raise HostFailure("unavailable", "video needs PyAV; run pip install 'inlaid[video]'") from None
    try:
        options = {"protocol_whitelist": "none"}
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
    """The times of the frames that are shown, and of the key frames, in the stream's ticks."""
    ticks, keys = [], []
    for packet in container.demux(stream):
        # AVI has decoding times only.
        tick = packet.dts if packet.pts is None or container.format.name == "avi" else packet.pts
        if tick is None or not packet.size:
            continue
        if not packet.is_discard:  # trimming a clip without re-encoding leaves frames that are only decoded
            ticks.append(tick)
        if packet.is_keyframe:
            keys.append(tick)
    if not ticks:
        raise HostFailure("damaged", "it has no frames")
    return sorted(ticks), sorted(keys)


def _by_time(container: "InputContainer", stream: "VideoStream", indices: Sequence[int]) -> Iterator["VideoFrame"]:
    ticks, keys = _timeline(container, stream)
    frame: Any = None
    for index in indices:
        target = ticks[index]
        key = keys[max(bisect_right(keys, target) - 1, 0)]
        if frame is None or key > frame.pts:
            container.seek(key, stream=stream)
            decoded, frame = container.decode(stream), None
        while frame is None or frame.pts < target:
            frame = next(decoded, None)
            if frame is None:
                raise HostFailure("damaged", f"frame {index} cannot be decoded")
        yield frame


def _by_count(container: "InputContainer", stream: "VideoStream", indices: Sequence[int]) -> Iterator["VideoFrame"]:
    decoded = enumerate(container.decode(stream))
    for index in indices:
        frame = next((frame for position, frame in decoded if position == index), None)
        if frame is None:
            raise HostFailure("damaged", f"frame {index} cannot be decoded")
        yield frame


def _orientation(frame: "VideoFrame") -> int:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    a, b, _, c, d = np.sign(np.frombuffer(bytes(matrix), np.int32)[:5]).tolist()
    return _ORIENTATIONS.get((a, b, c, d), 1)
