"""Video files."""

from collections.abc import Sequence

from inlaid.core.host.values import HostFailure
from inlaid.core.media.formats import boxes
from inlaid.core.media.formats.reading import Reader

# A host opens only the format that it is told. FFmpeg would also take playlists, which name other files and URLs.
_SIGNATURES = {
    "MP4": rb"....(ftyp(?!avif|hei[cx]|mif1)|moov|mdat|wide|free)",
    "MATROSKA": rb"\x1a\x45\xdf\xa3",
    "AVI": rb"RIFF....AVI ",
    "FLV": rb"FLV\x01",
    "GIF": rb"GIF8[79]a",
    "OGG": rb"OggS",
    "MPEG": rb"\0\0\x01\xba",
    "MPEG-TS": rb"(G.{187}){3}|(....G.{187}){3}",  # camcorders put a time before each packet
    "ASF": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
}
_SEGMENT = b"\x18\x53\x80\x67"
_UNKNOWN_DISPLAY_UNIT = b"\x54\xb2\x81\x04"


async def clip_format(file: Reader) -> str:
    """A cut file is refused, because a demuxer would give what there is of it, as if it were a shorter clip."""
    name = await file.recognise(_SIGNATURES)
    if name in _WHOLE and not await _WHOLE[name](file):
        raise HostFailure("incomplete")
    return name


async def has_unknown_aspect(matroska: Reader) -> bool:
    return _UNKNOWN_DISPLAY_UNIT in await matroska.some(0, 8192)


def frame_rate(times: Sequence[float]) -> float:
    """Matroska rounds times to milliseconds, so prefer a whole or NTSC rate that fits as well: 30, not 29.999."""
    steps, span = len(times) - 1, times[-1]
    if not span:
        return 1.0
    whole = int(steps / span + 0.5)
    usual = (float(whole), whole * 1000 / 1001)
    return next((rate for rate in usual if rate and abs(steps / rate - span) <= 0.001), steps / span)


async def _avi_is_whole(file: Reader) -> bool:
    return 8 + await file.number("<I", 4) <= file.size


async def _segment_is_whole(file: Reader) -> bool:
    start = await file.some(0, 264)
    at = start.find(_SEGMENT, 0, 256) + 4
    if not 4 <= at < len(start):
        return False
    # The length is a number of up to 8 bytes, whose first set bit says how many. Live recorders write all ones.
    width = 9 - start[at].bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(start[at : at + width]) & unknown
    return length == unknown or at + width + length <= file.size


_WHOLE = {"MP4": boxes.are_whole, "MATROSKA": _segment_is_whole, "AVI": _avi_is_whole}
