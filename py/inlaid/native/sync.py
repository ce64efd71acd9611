"""Runs the core with no event loop, which works because nothing in this host ever suspends."""

from collections.abc import Awaitable
from typing import TypeVar

from inlaid.core.host.values import HostFailure
from inlaid.native import forks

_T = TypeVar("_T")


def run_sync(work: Awaitable[_T]) -> _T:
    try:
        with forks.held_off():
            work.__await__().send(None)
    except StopIteration as done:
        result: _T = done.value
        return result
    except HostFailure as failure:
        raise failure.unexplained() from failure
    raise AssertionError("the core awaited something other than its host")
