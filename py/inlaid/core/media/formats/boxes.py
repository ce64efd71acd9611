"""The boxes that AVIF, HEIC and MP4 files are made of."""

from typing import NamedTuple

from inlaid.core.host.values import Box, HostFailure
from inlaid.core.media.formats.reading import Reader


class Span(NamedTuple):
    """A box's kind, and the byte range of its content."""

    kind: bytes
    start: int
    end: int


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
    async def child(parent: Span, kind: bytes, skip: int = 0) -> Span:
        for box in await _boxes(file, parent.start + skip, parent.end):
            if box.kind == kind:
                return box
        raise HostFailure("damaged", f"it has no {kind.decode()} box")

    async def item_id(box: Span, at: int) -> tuple[int, int]:
        """An id, which is longer in later versions of a box, and where it ends."""
        layout, size = (">I", 4) if await file.number("B", box.start) else (">H", 2)
        return await file.number(layout, at), at + size

    meta = await child(Span(b"", 0, file.size), b"meta")
    pitm, iprp = await child(meta, b"pitm", 4), await child(meta, b"iprp", 4)
    ipco, ipma = await child(iprp, b"ipco"), await child(iprp, b"ipma")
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
