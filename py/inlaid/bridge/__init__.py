"""The core as JavaScript sees it: two functions that run a call up to its next request of the host.

JavaScript does what is asked and resumes the call with the answer, so Python needs no event loop, and no Python
object ever crosses over. `js/worker/bridge/calls.ts` is the other half.
"""

import gc
import traceback
from typing import Any

from inlaid.bridge import calls, tasks, wire
from inlaid.core.host.values import HostFailure
from inlaid.core.progress import cancelled
from inlaid.errors import InlaidError, InputError


def start(task: int, packet: Any) -> Any:
    events: list[Any] = []
    tasks.running[task] = calls.run(wire.unpack(packet), events.append), events
    return _advance(task, {"value": None})


def resume(task: int, packet: Any) -> Any:
    """The answer is a `value`, a `failure`, or `cancelled`."""
    return _advance(task, wire.unpack(packet))


def _advance(task: int, answer: dict[str, Any]) -> Any:
    (call, events), tasks.current = tasks.running[task], task
    try:
        if "failure" in answer:
            message = call.throw(HostFailure(*answer["failure"]))
        elif "cancelled" in answer:
            message = call.throw(cancelled())
        else:
            message = call.send(answer.pop("value", None))
    except StopIteration as done:
        message = {"value": done.value}
    except Exception as error:
        message = {"error": _describe(error)}
    news = {"spawned": tasks.spawned.copy(), "woken": tasks.woken.copy()}
    tasks.spawned[:], tasks.woken[:] = (), ()
    message |= news | {"events": events.copy()}
    events.clear()
    if "error" in message:
        gc.collect()  # a traceback's cycles hold on to the host's tensors
    ended = "value" in message or "error" in message
    try:
        packed = wire.pack(message)
    except (AttributeError, KeyError, TypeError, ValueError) as error:  # a family gave something that cannot cross
        ended, packed = True, wire.pack({"error": _describe(error), "events": []} | news)
    if ended:
        del tasks.running[task]
    return packed


def _describe(error: Exception) -> dict[str, Any]:
    if isinstance(error, HostFailure):
        error = error.unexplained()
    elif isinstance(error, MemoryError):
        error = InlaidError("runtime", "Python ran out of memory")
    elif not isinstance(error, InlaidError):
        error = InlaidError("internal", "".join(traceback.format_exception(error)))
    name = "InputError" if isinstance(error, InputError) else "InlaidError"
    return {"name": name, "code": error.code, "message": error.message, "details": error.details}
