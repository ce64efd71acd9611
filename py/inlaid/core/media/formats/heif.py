"""AVIF and HEIC files. Each decoder applies another part of their crops, turns and colours, so none is shown any."""

from inlaid.core.host.pictures import Colour, Container
from inlaid.core.host.values import HostFailure
from inlaid.core.media.formats import boxes
from inlaid.core.media.formats.boxes import Span, child, children
from inlaid.core.media.formats.reading import Reader

_TRANSFORMS = (b"clap", b"irot", b"imir")
# The EXIF orientation for some quarter turns clockwise, and for the same followed by a mirror from left to right.
_ORIENTATIONS = (1, 6, 3, 8), (2, 5, 4, 7)
_SRGB = b"\0\x0d"
_MONOCHROME, _TWELVE_BITS, _SUBSAMPLING, _SUBSAMPLED_ACROSS = 0x10, 0x20, 0x0C, 0x08  # flags of an av1C box


async def walk(file: Reader, found: Container) -> bool:
    """Its own properties turn it, and never its EXIF."""
    # An animation also holds its first frame as a still picture, and libvips opens only files that claim to be one.
    if await file.some(8, 4) == b"avis":
        found["edits"].append((8, 12, b"avif"))
    whole = await boxes.are_whole(file)
    try:
        meta = await child(file, Span(b"", 0, file.size), b"meta")
        every, primary = await _properties(file, meta, found)
    except HostFailure:
        if whole:
            raise
        return False
    await _geometry(file, primary, found)
    await _colour(file, every, primary, found)
    references = [
        box for iref in await children(file, meta, b"iref", 4) for box in await children(file, iref, b"prem", 4)
    ]
    found["premultiplied"] = bool(references)
    found["edits"].sort()
    return whole


async def _properties(file: Reader, meta: Span, found: Container) -> tuple[list[Span], list[Span]]:
    """All the properties, and the primary item's. Every item's transforms are struck from its list."""

    async def item_id(box: Span, at: int) -> tuple[int, int]:
        """An id, which is longer in later versions of a box, and where it ends."""
        layout, size = (">I", 4) if await file.number("B", box.start) else (">H", 2)
        return await file.number(layout, at), at + size

    pitm, iprp = await child(file, meta, b"pitm", 4), await child(file, meta, b"iprp", 4)
    ipco, ipma = await child(file, iprp, b"ipco"), await child(file, iprp, b"ipma")
    every, primary = await children(file, ipco), list[Span]()
    wanted, _ = await item_id(pitm, pitm.start + 4)
    code, size, mask = ("H", 2, 0x7FFF) if await file.number(">I", ipma.start) & 1 else ("B", 1, 0x7F)
    at = ipma.start + 8
    while at < ipma.end:
        item, at = await item_id(ipma, at)
        count, at = await file.number("B", at), at + 1
        for entry in await file.fields(f">{count}{code}", at):
            if 0 < entry & mask <= len(every):
                box = every[(entry & mask) - 1]
                if item == wanted:
                    primary.append(box)
                if box.kind in _TRANSFORMS:
                    found["edits"].append((at, at + size, bytes(size)))  # an index of 0 means no property
            at += size
    return every, primary


async def _geometry(file: Reader, primary: list[Span], found: Container) -> None:
    """Header libraries give the first or the largest size in the file, which may be a tile's."""
    turns, mirrored = 0, False
    for kind, start, _ in sorted(primary, key=lambda box: box.kind != b"ispe"):
        if kind == b"ispe" and not found["width"]:
            found["width"], found["height"] = await file.fields(">2I", start + 4)
        elif kind == b"clap":
            parts = await file.fields(">4IiIiI", start)
            width, height, x, y = (over / (under or 1) for over, under in zip(parts[::2], parts[1::2], strict=True))
            left, top = int((found["width"] - width) / 2 + x), int((found["height"] - height) / 2 + y)
            width, height = round(width), round(height)
            if not (0 <= left < left + width <= found["width"] and 0 <= top < top + height <= found["height"]):
                raise HostFailure("damaged", "its crop lies outside its pixels")
            found["crop"] = left, top, width, height
        elif kind == b"irot":  # anticlockwise
            turns += await file.number("B", start) * (1 if mirrored else -1)
        elif kind == b"imir":  # from top to bottom, unless its bit is set
            turns, mirrored = turns + (0 if await file.number("B", start) & 1 else 2), not mirrored
    found["orientation"] = _ORIENTATIONS[mirrored][turns % 4]


async def _colour(file: Reader, every: list[Span], primary: list[Span], found: Container) -> None:
    # The picture of a grid has no codec of its own, and alpha's is always monochrome.
    codecs = [await file.number("B", box.start + 2) for box in every if box.kind == b"av1C"]
    rare = {"12-BIT" for flags in codecs if flags & _TWELVE_BITS}
    rare |= {"4:2:2" for flags in codecs if flags & _SUBSAMPLING == _SUBSAMPLED_ACROSS}
    if rare:
        found["rare"] = " ".join([*sorted(rare), "AVIF"])
    for kind, start, _ in primary:
        if kind == b"colr" and await file.some(start, 4) == b"nclx":
            primaries, transfer, matrix, flags = await file.fields(">3HB", start + 4)
            found["colour"] = Colour(primaries=primaries, transfer=transfer, matrix=matrix, full_range=flags > 127)
            found["limited_grey"] = flags <= 127 and bool(codecs) and all(own & _MONOCHROME for own in codecs)
            found["edits"].append((start + 6, start + 8, _SRGB))
            return
