"""Exact inputs for vision-language models, in Python, Node and the browser."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from inlaid.errors import InlaidError, InputError

if TYPE_CHECKING:
    from inlaid.core.outputs.inputs import Inputs
    from inlaid.core.reply.logprobs import Logprob
    from inlaid.core.reply.results import Reply, TokenEvent
    from inlaid.native.api import Encoder, Model, Processor, Stream

__version__ = "0.1.0"

__all__ = [
    "Encoder",
    "InlaidError",
    "InputError",
    "Inputs",
    "Logprob",
    "Model",
    "Processor",
    "Reply",
    "Stream",
    "TokenEvent",
]

_HOMES = {
    "Inputs": "core.outputs.inputs",
    "Logprob": "core.reply.logprobs",
    "Reply": "core.reply.results",
    "TokenEvent": "core.reply.results",
}


def __getattr__(name: str) -> Any:
    # On first use, because Pyodide imports this package too and has no CPython host.
    if name not in __all__:
        raise AttributeError(f"module 'inlaid' has no attribute {name!r}")
    return getattr(import_module(f"inlaid.{_HOMES.get(name, 'native.api')}"), name)
