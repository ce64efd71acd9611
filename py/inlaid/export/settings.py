"""What a checkpoint's config.json says about its network.

A setting that changes the network is either carried into the dataclasses here or refused. Omitted settings take
transformers' defaults, because published configs list only what differs from them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inlaid.errors import InputError

ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "quick_gelu", "relu", "silu", "swish")

_LLAMA = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "hidden_act": "silu",
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000.0,
}
_CLIP = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 32,
    "hidden_act": "quick_gelu",
    "layer_norm_eps": 1e-5,
}
_SIGLIP = _CLIP | {
    "hidden_size": 1152,
    "num_attention_heads": 16,
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
}
# What LLaVA takes when there is no vision_config at all.
_CLIP_LARGE = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "image_size": 336,
    "patch_size": 14,
}


@dataclass(frozen=True)
class Text:
    """A Llama decoder."""

    vocabulary: int
    width: int
    inner: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    activation: str
    epsilon: float
    context: int
    frequencies: NDArray[np.float32]
    attention_bias: bool
    mlp_bias: bool
    tied: bool


@dataclass(frozen=True)
class Tower:
    """A vision transformer over square tiles."""

    width: int
    inner: int
    layers: int
    heads: int
    tile: int
    patch: int
    activation: str
    epsilon: float

    @property
    def side(self) -> int:
        return self.tile // self.patch


@dataclass(frozen=True)
class Idefics3:
    text: Text
    tower: Tower
    shuffle: int


@dataclass(frozen=True)
class Llava:
    text: Text
    tower: Tower
    depths: tuple[int, ...]  # the features are the tower's states after this many layers, side by side
    keep_class_token: bool
    activation: str
    bias: bool


Network = Idefics3 | Llava


class _Section:
    """One level of the config, whose errors name a setting by its full path. A null counts as omitted."""

    def __init__(self, values: Mapping[str, Any], path: str = "") -> None:
        self._values = {key: value for key, value in values.items() if value is not None}
        self._path = path

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    def refusal(self, key: str, expected: str) -> InputError:
        name, value = self._path + key, self.get(key)
        message = f"Cannot export a model whose config.json has {name} = {value!r}: the exporter needs {expected}."
        return InputError("unsupported_model", message, {"setting": name})

    def section(self, key: str, defaults: Mapping[str, Any], if_absent: Mapping[str, Any] | None = None) -> "_Section":
        values = self.get(key, if_absent or {})
        if not isinstance(values, Mapping):
            raise self.refusal(key, "an object")
        return _Section({**defaults, **_Section(values)._values}, f"{self._path}{key}.")

    def choice(self, key: str, allowed: Sequence[Any]) -> Any:
        """The setting, which defaults to the first allowed value."""
        value = self.get(key, allowed[0])
        if value not in allowed:
            raise self.refusal(key, " or ".join("it unset" if item is None else repr(item) for item in allowed))
        return value

    def size(self, key: str, default: int | None = None) -> int:
        value = self.get(key, default)
        if type(value) is not int or value < 1:
            raise self.refusal(key, "a positive integer")
        return value

    def number(self, key: str) -> float:
        value = self.get(key)
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise self.refusal(key, "a positive number")
        return float(value)


def read_network(config: Mapping[str, Any]) -> Network:
    """Describe the network, or raise an InputError that names the setting in the way."""
    root = _Section(config)
    if root.get("model_type") not in ("idefics3", "smolvlm", "llava"):
        raise root.refusal("model_type", "'idefics3', 'smolvlm' or 'llava'")
    if root.get("quantization_config"):
        raise root.refusal("quantization_config", "a checkpoint that is not quantized")
    return _llava(root) if root.get("model_type") == "llava" else _idefics3(root)


def _idefics3(root: _Section) -> Idefics3:
    tower = _tower(root.section("vision_config", _SIGLIP))
    shuffle = root.size("scale_factor", 2)
    if tower.side % shuffle:
        raise root.refusal("scale_factor", f"a divisor of the {tower.side} patches along a tile")
    return Idefics3(_text(root, if_absent={"rms_norm_eps": 1e-5}), tower, shuffle)


def _llava(root: _Section) -> Llava:
    if root.get("mm_vision_tower") and not root.get("vision_config"):
        raise root.refusal("mm_vision_tower", "a checkpoint in transformers' format, such as llava-hf's")
    vision = root.section("vision_config", _CLIP, if_absent=_CLIP_LARGE)
    vision.choice("model_type", ["clip_vision_model"])
    tower = _tower(vision)
    states = tower.layers + 1
    chosen = root.get("vision_feature_layer", -2)
    indices = chosen if isinstance(chosen, list) else [chosen]
    if not indices or any(type(index) is not int or not -states <= index < states for index in indices):
        raise root.refusal("vision_feature_layer", f"one or more integers from {-states} to {states - 1}")
    return Llava(
        text=_text(root),
        tower=tower,
        depths=tuple(index % states for index in indices),
        keep_class_token=root.choice("vision_feature_select_strategy", ["default", "full"]) == "full",
        activation=root.choice("projector_hidden_act", ACTIVATIONS),
        bias=root.choice("multimodal_projector_bias", [True, False]),
    )


def _tower(vision: _Section) -> Tower:
    vision.choice("num_channels", [3])
    if vision.size("hidden_size") % vision.size("num_attention_heads"):
        raise vision.refusal("num_attention_heads", "a divisor of hidden_size")
    return Tower(
        width=vision.size("hidden_size"),
        inner=vision.size("intermediate_size"),
        layers=vision.size("num_hidden_layers"),
        heads=vision.size("num_attention_heads"),
        tile=vision.size("image_size"),
        patch=vision.size("patch_size"),
        activation=vision.choice("hidden_act", ACTIVATIONS),
        epsilon=vision.number("layer_norm_eps"),
    )


def _text(root: _Section, if_absent: Mapping[str, Any] | None = None) -> Text:
    text = root.section("text_config", _LLAMA, if_absent)
    text.choice("model_type", ["llama"])
    for feature in ("qk_layer_norms", "rope_interleaved", "use_resampler"):
        text.choice(feature, [False])
    text.choice("sliding_window", [None])
    text.choice("partial_rotary_factor", [1])
    width, heads = text.size("hidden_size"), text.size("num_attention_heads")
    kv_heads, head_size = text.size("num_key_value_heads", heads), text.size("head_dim", width // heads)
    if heads % kv_heads:
        raise text.refusal("num_key_value_heads", "a divisor of num_attention_heads")
    if head_size % 16:  # GroupQueryAttention's rule for its rotary embedding
        raise text.refusal("head_dim", f"heads whose size is a multiple of 16, not {head_size}")
    return Text(
        vocabulary=text.size("vocab_size"),
        width=width,
        inner=text.size("intermediate_size"),
        layers=text.size("num_hidden_layers"),
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        activation=text.choice("hidden_act", ACTIVATIONS),
        epsilon=text.number("rms_norm_eps"),
        context=text.size("max_position_embeddings"),
        frequencies=_frequencies(text, head_size),
        attention_bias=text.choice("attention_bias", [False, True]),
        mlp_bias=text.choice("mlp_bias", [False, True]),
        tied=bool(root.get("tie_word_embeddings") or text.get("tie_word_embeddings")),
    )


def _frequencies(text: _Section, head_size: int) -> NDArray[np.float32]:
    """The rotary embedding's radians per position, for each pair of a head's channels."""
    defaults = {
        "rope_theta": text.get("rope_theta"),
        "original_max_position_embeddings": text.get("max_position_embeddings"),
    }
    rope = text.section("rope_scaling" if text.get("rope_scaling") else "rope_parameters", defaults)
    rope.choice("partial_rotary_factor", [1])
    kind = rope.choice("rope_type" if rope.get("rope_type") else "type", ["default", "linear", "llama3"])
    frequencies = rope.number("rope_theta") ** -(np.arange(0, head_size, 2) / head_size)
    if kind == "linear":
        frequencies /= rope.number("factor")
    elif kind == "llama3":
        # Channels that turn often within the original context are kept, slow ones stretched, the rest blended.
        turns = frequencies * rope.number("original_max_position_embeddings") / (2 * math.pi)
        kept = np.interp(turns, [rope.number("low_freq_factor"), rope.number("high_freq_factor")], [0, 1])
        frequencies *= kept + (1 - kept) / rope.number("factor")
    return frequencies.astype(np.float32)
