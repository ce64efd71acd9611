"""The boxes that AVIF, HEIC and MP4 files are made of."""

from typing import NamedTuple

from inlaid.core.host.values import Box, HostFailure
from inlaid.core.media.formats.reading import EndsEarly, Reader


class Span(NamedTuple):
    """A box's kind, and the byte range of its content."""

    kind: bytes
    start: int
    end: int


class EditList(NamedTuple):
    """The stretches of a track that a player shows, in order."""

    at: int  # where the name of its box is
    timescale: int  # the movie's ticks in a second
    # Each has a length in the movie's ticks (0: to the end), a start in the track's (-1: a pause), and a speed.
    segments: list[tuple[int, int, float]]


async def _boxes(file: Reader, at: int, end: int) -> list[Span]:
    found = []
    while at + 8 <= min(end, file.size):
        length, kind = await file.fields(">I4s", at)
        head = 16 if length == 1 and at + 16 <= min(end, file.size) else 8
        length = (await file.number(">Q", at + 8) if head == 16 else length) or end - at
        found.append(Span(kind, at + head, at := at + max(length, 8)))
    return found


async def are_whole(file: Reader) -> bool:
    """Whether the file has both its index and its media, in full."""
    needed = [box for box in await _boxes(file, 0, file.size) if box.kind in (b"meta", b"moov", b"moof", b"mdat")]
    kinds = {box.kind for box in needed}
    return b"mdat" in kinds and len(kinds) > 1 and all(box.end <= file.size for box in needed)


async def edit_lists(file: Reader) -> dict[int, EditList]:
    """An MP4's edit lists, by the id of their track."""

    async def after_dates(header: Span) -> int:
        """The number after a header's two dates: the movie's timescale, or a track's id."""
        return await file.number(">I", header.start + (20 if await file.number("B", header.start) else 12))

    movie, found = await _child(file, Span(b"", 0, file.size), b"moov"), {}
    inside = await _boxes(file, movie.start, movie.end)
    try:
        for track in (box for box in inside if box.kind == b"trak"):
            for edts in await _children(file, track, b"edts"):
                segments = [own for box in await _children(file, edts, b"elst") for own in await _segments(file, box)]
                if segments and any(box.kind == b"mvex" for box in inside):  # fragments run past the stated end
                    segments[-1] = (0, *segments[-1][1:])
                timescale = await after_dates(await _child(file, movie, b"mvhd"))
                number = await after_dates(await _child(file, track, b"tkhd"))
                whole = not timescale or all(start < 0 for _, start, _ in segments)
                found[number] = EditList(edts.start - 4, timescale or 1, [(0, 0, 1.0)] if whole else segments)
    except EndsEarly:
        raise HostFailure("damaged", "its edit list is cut short") from None
    return found


async def _segments(file: Reader, elst: Span) -> list[tuple[int, int, float]]:
    layout, size = (">Qqi", 20) if await file.number("B", elst.start) else (">Iii", 12)
    count = min(await file.number(">I", elst.start + 4), (elst.end - elst.start - 8) // size)
    entries = [await file.fields(layout, elst.start + 8 + n * size) for n in range(count)]
    return [(length, start, speed / 65536) for length, start, speed in entries]


async def _children(file: Reader, parent: Span, kind: bytes, skip: int = 0) -> list[Span]:
    return [box for box in await _boxes(file, parent.start + skip, parent.end) if box.kind == kind]


async def _child(file: Reader, parent: Span, kind: bytes, skip: int = 0) -> Span:
    for box in await _children(file, parent, kind, skip):
        return box
    raise HostFailure("damaged", f"it has no {kind.decode()} box")


async def primary_picture(file: Reader) -> tuple[Box | None, bool]:
    """The part of the primary item that is shown, and whether it is then turned on its side.

    Header libraries give the first or the largest size in the file, which may be a tile's, and miss the rotation.
    """
    shown: Box | None = None
    sideways = False
    for kind, start, _ in await _primary_properties(file):
        if kind == b"ispe" and not shown:
            shown = 0, 0, await file.number(">I", start + 4), await file.number(">I", start + 8)
        elif kind == b"clap" and shown:
            parts = await file.fields(">4IiIiI", start)
            width, height, x, y = (over / (under or 1) for over, under in zip(parts[::2], parts[1::2], strict=True))
            shown = int((shown[2] - width) / 2 + x), int((shown[3] - height) / 2 + y), round(width), round(height)
        elif kind == b"irot":
            sideways = bool(await file.number("B", start) & 1)
    return shown, sideways


async def is_premultiplied(file: Reader) -> bool:
    """Whether an item's reference says that its colours have been multiplied by its alpha."""
    start, end = 0, file.size
    for kind in (b"meta", b"iref", b"prem"):
        if not (found := [box for box in await _boxes(file, start, end) if box.kind == kind]):
            return False
        start, end = found[0].start + 4, found[0].end  # after its version
    return True


async def _primary_properties(file: Reader) -> list[Span]:
    async def item_id(box: Span, at: int) -> tuple[int, int]:
        """An id, which is longer in later versions of a box, and where it ends."""
        layout, size = (">I", 4) if await file.number("B", box.start) else (">H", 2)
        return await file.number(layout, at), at + size

    meta = await _child(file, Span(b"", 0, file.size), b"meta")
    pitm, iprp = await _child(file, meta, b"pitm", 4), await _child(file, meta, b"iprp", 4)
    ipco, ipma = await _child(file, iprp, b"ipco"), await _child(file, iprp, b"ipma")
    primary, _ = await item_id(pitm, pitm.start + 4)
    properties = await _boxes(file, ipco.start, ipco.end)
    code, size, mask = ("H", 2, 0x7FFF) if await file.number(">I", ipma.start) & 1 else ("B", 1, 0x7F)
    at = ipma.start + 8
    while at < ipma.end:
        item, at = await item_id(ipma, at)
        count = await file.number("B", at)
        if item == primary:
            indices = [index & mask for index in await file.fields(f">{count}{code}", at + 1)]
            return [properties[index - 1] for index in indices if 0 < index <= len(properties)]
        at += 1 + count * size
    return []
