"""The networks that can be exported, one a file. A file here is found by the `model_types` of its `Architecture`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, ClassVar, NamedTuple, Self

from inlaid.export.blocks.layers import Layers
from inlaid.export.settings import Section

Builders = Mapping[str, Callable[[Layers], None]]

_BY_MODEL_TYPE: dict[str, type["Architecture"]] = {}


class Borrowed(NamedTuple):
    """A vision tower in a checkpoint of its own, whose config stands for `vision_config`."""

    name: str
    weights: bool  # whether its tensors are needed too. Their names then start with "borrowed."


class Architecture(ABC):
    """A network, as a checkpoint's config describes it."""

    model_types: ClassVar[tuple[str, ...]] = ()
    # Substitutions that turn every spelling of a tensor's name into the one that the builders use. All apply, in order.
    names: ClassVar[Mapping[str, str]] = {}
    # A graph's file is named after its role, except where transformers.js expects another name.
    stems: ClassVar[Mapping[str, str]] = {
        "embeddings": "embed_tokens",
        "decoder": "decoder_model_merged",
        "text_encoder": "encoder_model",
    }

    def __init_subclass__(cls) -> None:
        _BY_MODEL_TYPE.update(dict.fromkeys(vars(cls).get("model_types", ()), cls))

    @classmethod
    @abstractmethod
    def read(cls, config: Section) -> Self:
        """Describe the network, or raise the refusal of the setting that is in the way."""

    @abstractmethod
    def graphs(self) -> Builders:
        """The function that builds each graph, by the graph's role."""

    def unused(self) -> Sequence[str]:
        """Patterns for the start of the names, after renaming, of tensors that no graph needs."""
        return ()

    @classmethod
    def borrowed_tower(cls, config: Section) -> Borrowed | None:
        return None

    def restate(self, folder: Path) -> None:  # noqa: B027  (most have nothing to do)
        """Reword the export's copies of the settings, with the same meaning, where transformers.js needs that."""


def read_architecture(config: Mapping[str, Any]) -> Architecture:
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    root, known = Section(config), sorted(_BY_MODEL_TYPE)
    if root.get("model_type") not in known:
        raise root.refusal("model_type", f"one of {', '.join(known)}")
    if root.get("quantization_config"):
        raise root.refusal("quantization_config", "a checkpoint that is not quantized")
    return _BY_MODEL_TYPE[root.get("model_type")].read(root)
