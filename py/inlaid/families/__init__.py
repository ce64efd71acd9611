"""The model families, one a file, and everything that such a file imports."""

from importlib import import_module
from typing import TypeVar

from inlaid.core.family.batch import Batch, Output, Pixels, Placed, Present, units
from inlaid.core.family.family import DrawingRecipe, EncoderRun, Family, Filter
from inlaid.core.family.markup import CallSyntax, Notation, Reasoning
from inlaid.core.family.plan import Media, Picture, Plan, Sheet
from inlaid.core.folder import Folder
from inlaid.core.host.tokenizers import Tiktoken
from inlaid.core.host.values import Array
from inlaid.core.outputs.labels import IGNORED
from inlaid.core.validation import Count, Positive, Side, Whole
from inlaid.errors import InputError

__all__ = [
    "IGNORED",
    "Array",
    "Batch",
    "CallSyntax",
    "Count",
    "DrawingRecipe",
    "EncoderRun",
    "Family",
    "Filter",
    "Folder",
    "InputError",
    "Media",
    "Notation",
    "Output",
    "Picture",
    "Pixels",
    "Placed",
    "Plan",
    "Positive",
    "Present",
    "Reasoning",
    "Sheet",
    "Side",
    "Tiktoken",
    "Whole",
    "register",
    "units",
]

# Each file, with the model types that lead to it. A file is imported only when a folder needs it.
_BUILT_IN = {
    "florence2": ("florence2",),
    "gemma3": ("gemma3",),
    "gemma4": ("gemma4",),
    "janus": ("janus", "multi_modality"),
    "kimi": ("kimi_k25",),
    "lfm2": ("lfm2_vl", "lfm2-vl"),
    "llava": ("llava", "llava_next"),
    "llava_original": ("llava", "llava_llama", "llava_mistral"),
    "paligemma": ("paligemma",),
    "qwen": ("qwen2_vl", "qwen2_5_vl"),
    "qwen3": ("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"),
    "smolvlm": ("idefics3", "smolvlm"),
}

_F = TypeVar("_F", bound=type[Family])
_registered: dict[tuple[str, str], type[Family]] = {}


def register(family: _F) -> _F:
    """Make a family known. Yours comes before a built-in one, and a later one before an earlier."""
    key = family.__module__, family.__qualname__
    _registered.pop(key, None)
    _registered[key] = family
    return family


def choose(folder: Folder) -> type[Family]:
    for module, model_types in _BUILT_IN.items():
        if not folder.model_type or folder.model_type in model_types:
            import_module(f"{__name__}.{module}")
    newest_first = reversed(_registered.values())
    known = sorted(newest_first, key=lambda family: family.__module__.startswith(__name__))
    for family in known:
        if family.recognises(folder):
            return family
    supported = {name for names in (*_BUILT_IN.values(), *(family.model_types for family in known)) for name in names}
    raise folder.error(
        "unknown_model",
        f"its type is {folder.model_type or folder.processor_class or 'not given'!r}, and the supported types are "
        f"{', '.join(sorted(supported))}. One Python file adds a family: see docs/adding-a-family.md",
    )
