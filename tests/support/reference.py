"""The reference: Pillow and transformers, run live, resizing horizontally first."""

from contextlib import contextmanager
from unittest import mock

from PIL import Image

_resize = Image.Image.resize


def resize(image, size, resample, *arguments, **options):
    """Pillow 13 sometimes goes vertically first. Given one axis at a time, it has no choice."""
    wide = _resize(image, (size[0], image.height), resample, *arguments, **options)
    return _resize(wide, tuple(size), resample, *arguments, **options)


@contextmanager
def horizontal_first():
    with mock.patch.object(Image.Image, "resize", resize):
        yield
