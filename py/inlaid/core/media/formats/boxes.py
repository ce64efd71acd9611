"""The boxes that AVIF, HEIC and MP4 files are made of."""

from typing import NamedTuple

from inlaid.core.host.values import HostFailure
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

    movie, found = await child(file, Span(b"", 0, file.size), b"moov"), {}
    inside = await children(file, movie)
    try:
        for track in (box for box in inside if box.kind == b"trak"):
            for edts in await children(file, track, b"edts"):
                segments = [own for box in await children(file, edts, b"elst") for own in await _segments(file, box)]
                if segments and any(box.kind == b"mvex" for box in inside):  # fragments run past the stated end
                    segments[-1] = (0, *segments[-1][1:])
                timescale = await after_dates(await child(file, movie, b"mvhd"))
                number = await after_dates(await child(file, track, b"tkhd"))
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


async def children(file: Reader, parent: Span, kind: bytes | None = None, skip: int = 0) -> list[Span]:
    """The boxes of a kind, or all, in a box whose first `skip` bytes are fields of its own."""
    return [box for box in await _boxes(file, parent.start + skip, parent.end) if kind in (None, box.kind)]


async def child(file: Reader, parent: Span, kind: bytes, skip: int = 0) -> Span:
    for box in await children(file, parent, kind, skip):
        return box
    raise HostFailure("damaged", f"it has no {kind.decode()} box")
