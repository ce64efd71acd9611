"""Small JSON objects that outlive a process. Losing one costs only time, or the use of a cache while offline."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from inlaid.core.host import Host

_T = TypeVar("_T")


def _parse(text: str | None) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(note := json.loads(text or ""), dict):
            return note
    return {}


async def read_note(host: Host, name: str) -> dict[str, Any]:
    return _parse(await host.read_note(name))


async def edit_note(host: Host, name: str, edit: Callable[[dict[str, Any]], _T]) -> _T:
    """`edit` changes the note in place. It runs again if another load has written the note meanwhile."""
    while True:
        old = await host.read_note(name)
        result = edit(note := _parse(old))
        if (new := json.dumps(note)) == old or await host.swap_note(name, old, new):
            return result
