"""A video file as a player shows it: which of its stored frames, when, and in what shape."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from inlaid.core.host import Host
from inlaid.core.host.pictures import Clip, ClipFile, Decoded, Planes
from inlaid.core.host.values import HostFailure, Ref
from inlaid.core.media.formats import clips
from inlaid.core.media.formats.boxes import EditList, edit_lists
from inlaid.core.media.formats.pictures import upright
from inlaid.core.media.formats.reading import Reader

_MOST_FRAMES = 10_000_000  # an edit list can repeat a clip any number of times


class Video(NamedTuple):
    ref: Ref
    file: ClipFile
    width: int  # upright, and with square pixels
    height: int
    orientation: int
    stored: list[int]  # for each frame that is shown, its index among the stored ones
    times: list[float]  # when each is shown, in seconds from the first


async def open_video(host: Host, ref: Ref, reader: Reader) -> Video:
    name = await clips.clip_format(reader)
    edited = await edit_lists(reader) if name == "MP4" else {}
    unknown = name == "MATROSKA" and await clips.has_unknown_aspect(reader)
    file = ClipFile(format=name, aspect_in_bitstream=unknown, edit_lists=[edits.at for edits in edited.values()])
    clip = await host.probe_video(ref, file)
    shown = _edited(clip, edited[clip["track"]]) if clip["track"] in edited else list(enumerate(clip["ticks"]))
    if not shown:
        raise HostFailure("damaged", "it has no frames")
    (over, under), first = clip["time_base"], shown[0][1]
    size = upright(*_square_pixels(clip), clip["orientation"])
    stored, times = [index for index, _ in shown], [(tick - first) * over / under for _, tick in shown]
    return Video(ref, file, size["width"], size["height"], clip["orientation"], stored, times)


def _square_pixels(clip: Clip) -> tuple[int, int]:
    """As in browsers, one side grows and neither shrinks."""
    across, down = clip["pixel_aspect"]
    if across >= down:
        return int(clip["width"] * across / down + 0.5), clip["height"]
    return clip["width"], int(clip["height"] * down / across + 0.5)


def _edited(clip: Clip, edits: EditList) -> Sequence[tuple[int, float]]:
    """The index of each frame that an edit list shows, and the tick at which it does."""
    ticks, (over, under) = clip["ticks"], clip["time_base"]
    scale = under / over / edits.timescale
    # Writers round a length up to the movie's coarser clock, which must not let in the frame after the cut.
    rounding = max(min(scale, 0.002 * under / over), 1) - 1
    shown: list[tuple[int, float]] = []
    elapsed = 0.0
    for length, start, rate in edits.segments:
        if start >= 0 and rate > 0:
            stop = bisect_left(ticks, start + length * scale * rate - rounding) if length else len(ticks)
            shown += [(n, elapsed + (ticks[n] - start) / rate) for n in range(bisect_left(ticks, start), stop)]
        if len(shown) > _MOST_FRAMES:
            raise HostFailure("damaged", "its edit list has too many frames")
        if start >= 0 and not length:
            break
        elapsed += length * scale if shown else 0
    return shown


class Frames:
    """Some of a video's frames, decoded one at a time. Where its edit list goes back, a new decoder starts."""

    def __init__(self, host: Host, video: Video, numbers: Sequence[int]) -> None:
        self.host, self.video = host, video
        indices = [video.stored[number] for number in numbers]
        starts = [0, *(at for at in range(1, len(indices)) if indices[at] <= indices[at - 1]), len(indices)]
        self._runs = {start: indices[start:stop] for start, stop in pairwise(starts)}
        self._given = 0
        self._stream: Ref = None

    async def next(self) -> Decoded | Planes:
        if run := self._runs.get(self._given):
            await self.close()
            self._stream = await self.host.open_frames(self.video.ref, self.video.file, run)
        self._given += 1
        frame = await self.host.next_frame(self._stream)
        frame["orientation"] = self.video.orientation
        return frame

    async def close(self) -> None:
        if self._stream is not None:
            stream, self._stream = self._stream, None
            await self.host.close_frames(stream)
