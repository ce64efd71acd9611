"""The tags of a TIFF file, or of an EXIF block, which is one."""

from contextlib import suppress

from inlaid.core.media.formats.reading import EndsEarly, Reader

_INTEGERS = {1: ("B", 1), 3: ("H", 2), 4: ("I", 4), 16: ("Q", 8)}
_ORIENTATION = 274


async def tag(file: Reader, number: int) -> tuple[int, ...]:
    """A tag's integers in the first directory. Empty if it has no such tag."""
    start = await file.some(0, 4)
    if not (order := {b"II": "<", b"MM": ">"}.get(start[:2])):
        return ()
    word, width, counter, skip = ("Q", 8, "Q", 8) if b"+" in start[2:] else ("I", 4, "H", 2)
    directory = await file.number(order + word, width)
    for index in range(min(await file.number(order + counter, directory), 0xFFFF)):
        entry = directory + skip + index * (4 + 2 * width)
        found, kind, count, far = await file.fields(f"{order}HH2{word}", entry)
        if found == number and kind in _INTEGERS:
            code, size = _INTEGERS[kind]
            if count * size > file.size:
                raise EndsEarly
            return await file.fields(f"{order}{count}{code}", entry + 4 + width if count * size <= width else far)
    return ()


async def orientation(file: Reader) -> int:
    """A block too damaged to give one leaves the picture as it is stored."""
    with suppress(EndsEarly):
        for value in (await tag(file, _ORIENTATION))[:1]:
            if 1 <= value <= 8:
                return value
    return 1


async def exif_orientation(exif: bytes) -> int:
    return await orientation(Reader.over(exif.removeprefix(b"Exif\0\0")))
