"""The core's reading of a file and CPython's decoders, joined as a call joins them. Failures stay `HostFailure`s."""

from inlaid.core.media.sources import Opened
from inlaid.native import sources
from inlaid.native.host import NativeHost


def run(work):
    try:
        work.send(None)
    except StopIteration as done:
        return done.value


def _opened(source):
    return Opened(NativeHost(), sources.open_source(source, 1 << 30))


def probe(source):
    return run(_opened(source).header())


def decode(source):
    return run(_opened(source).decode())
