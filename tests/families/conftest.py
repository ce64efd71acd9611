from functools import cache

import pytest

from inlaid import Processor
from support.families import build


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    return cache(lambda name: build(name, tmp_path_factory.mktemp("families") / name))


@pytest.fixture(scope="session")
def processor_of(folder_of):
    return cache(lambda name: Processor.from_pretrained(folder_of(name)))


@pytest.fixture
def changed(tmp_path_factory):
    """A processor for a subject's folder with some settings changed, and that folder."""

    def load(name, **changes):
        folder = build(name, tmp_path_factory.mktemp("changed"), **changes)
        return Processor.from_pretrained(folder), folder

    return load
