"""Reads a checkpoint's config.json.

A setting that changes the network is either honoured or refused. Omitted settings take transformers' defaults, because
published configs list only what differs from them.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from inlaid.errors import InputError


class Section:
    """One level of the config, whose errors name a setting by its full path. A null counts as omitted."""

    def __init__(self, values: Mapping[str, Any], path: str = "", defaults: Mapping[str, Any] | None = None) -> None:
        self._values = values
        self._path = path
        self._defaults = defaults or {}

    def get(self, key: str, default: Any = None) -> Any:
        return next((level[key] for level in (self._values, self._defaults) if level.get(key) is not None), default)

    def is_null(self, key: str) -> bool:
        """For the few settings whose null turns off what their default turns on."""
        return key in self._values and self._values[key] is None

    def refusal(self, key: str, expected: str) -> InputError:
        name, value = self._path + key, self.get(key)
        message = f"Cannot export a model whose config.json has {name} = {value!r}: the exporter needs {expected}."
        return InputError("unsupported_model", message, {"setting": name})

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Section":
        return Section(self._values, self._path, {**defaults, **self._defaults})

    def section(self, key: str, defaults: Mapping[str, Any], if_absent: Mapping[str, Any] | None = None) -> "Section":
        values = self.get(key, if_absent or {})
        if not isinstance(values, Mapping):
            raise self.refusal(key, "an object")
        return Section(values, f"{self._path}{key}.", defaults)

    def choice(self, key: str, allowed: Sequence[Any]) -> Any:
        """The setting, which defaults to the first allowed value."""
        value = self.get(key, allowed[0])
        if value not in allowed:
            raise self.refusal(key, " or ".join("it unset" if item is None else repr(item) for item in allowed))
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self.choice(key, [default, not default]))

    def size(self, key: str, default: int | None = None) -> int:
        value = self.get(key, default)
        if type(value) is not int or value < 1:
            raise self.refusal(key, "a positive integer")
        return value

    def integers(self, key: str, least: int = 1) -> tuple[int, ...]:
        values = self.get(key)
        if not isinstance(values, list | tuple) or any(type(value) is not int or value < least for value in values):
            raise self.refusal(key, f"a list of integers, none below {least}")
        return tuple(values)

    def layer_types(self, allowed: Sequence[str], default: Sequence[str]) -> list[str]:
        """One of `allowed` for each layer. `default` has as many, for a config that does not list them."""
        kinds, count = self.get("layer_types", list(default)), len(default)
        if not isinstance(kinds, list) or len(kinds) != count or any(kind not in allowed for kind in kinds):
            raise self.refusal("layer_types", f"{' or '.join(map(repr, allowed))} for each of the {count} layers")
        return kinds

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise self.refusal(key, "a positive number")
        return float(value)
