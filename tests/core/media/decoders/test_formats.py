"""The core reads a file's structure through a window, and only as much of it as it needs."""

import pytest

from inlaid.core.host.values import HostFailure
from inlaid.core.media.formats.pictures import inspect
from inlaid.core.media.formats.reading import Reader
from support.conversations import noise
from support.decoding import decode, probe, run
from support.picture_files import chunk, exif, save

JPEG = save(noise(37, 22), "JPEG", exif=exif(6))


def test_a_photos_pixels_are_not_read():
    data, asked = save(noise(1500, 1000), "JPEG", quality=95), []

    async def fetch(start, count):
        asked.append(len(part := data[start : start + count]))
        return part

    assert run(inspect(Reader(len(data), fetch)))["complete"]
    assert len(asked) == 2 and sum(asked) < 64_000 < len(data) / 20


@pytest.mark.parametrize("extra", [*range(16380, 16388), 3_000_000])
def test_markers_are_found_across_the_edge_of_a_window(extra):
    stray = JPEG[:2] + b"\xff\xfe\0\2" + bytes(extra) + JPEG[2:]
    assert probe(stray) == {"width": 22, "height": 37}
    assert decode(JPEG + bytes(extra))["pixels"].shape[:2] == (22, 37)


def test_a_file_of_endless_empty_parts_is_refused():
    png = save(noise(4, 4), "PNG")
    with pytest.raises(HostFailure, match="too many parts"):
        probe(png[:33] + chunk(b"tEXt", b"") * 1_100_000 + png[33:])
