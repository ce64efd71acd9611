"""Options as annotated class attributes: the annotation is the check, and the attribute is the default."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, Union, get_args, get_origin, get_type_hints

import numpy as np

from inlaid.errors import InputError

Count = Annotated[int, 1, 2**53]
Whole = Annotated[int, 0, 2**53]
Side = Annotated[int, 1, 1 << 16]
Positive = Annotated[float, 1e-30, math.inf]
Fraction = Annotated[float, 0, 1]

_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "a string", NoneType: "null"}


class Settings:
    @classmethod
    def names(cls) -> Mapping[str, Any]:
        kind: type = cls
        return _hints(kind)

    def updated(self, values: Mapping[str, Any], where: str = "") -> Self:
        """A copy with those of `values` that are settings of this class. None leaves a setting as it is."""
        hints = self.names()
        changes = {k: conform(v, hints[k], where + k) for k, v in values.items() if k in hints and v is not None}
        if not changes:
            return self
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.names()}


@cache
def _hints(cls: type) -> dict[str, Any]:
    hints = get_type_hints(cls, include_extras=True)
    return {name: hint for name, hint in hints.items() if get_origin(hint) is not ClassVar and name[0] != "_"}


def conform(value: Any, hint: Any, where: str) -> Any:
    """`value` as the type that `hint` describes, or an error that says where it is and what it should be."""
    try:
        return _convert(value, hint)
    except (TypeError, OverflowError):
        raise InputError("invalid_option", f"{where} must be {_describe(hint)}, not {show(value)}") from None


def _convert(value: Any, hint: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if isinstance(value, np.generic):
        value = value.item()
    if hint is Any:
        return value
    if origin in (Union, UnionType):
        for choice in arguments:
            try:
                return _convert(value, choice)
            except TypeError:
                continue
    elif origin is Annotated:
        number = _convert(value, arguments[0])
        if arguments[1] <= number <= arguments[2]:
            return number
    elif origin is Literal:
        for choice in arguments:
            if isinstance(value, str | int | float) and value == choice and (value is True) == (choice is True):
                return choice
    elif origin is tuple:
        if isinstance(value, list | tuple) and len(value) == len(arguments):
            return tuple(map(_convert, value, arguments))
    elif origin is Sequence:
        if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
            return tuple(_convert(member, arguments[0]) for member in value)
    elif origin is Mapping:
        if isinstance(value, Mapping):
            kept = {_convert(k, arguments[0]): _convert(v, arguments[1]) for k, v in value.items() if v is not None}
            if kept or get_origin(arguments[0]) is not Literal:  # where keys are named, at least one is needed
                return kept
    elif hint in (int, float):
        # JSON and JavaScript do not tell 2 from 2.0.
        number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
        if number and (hint is float or value == int(value)):
            return hint(value)
    elif isinstance(value, hint):
        return value
    raise TypeError


def _describe(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return " or ".join(_describe(choice) for choice in arguments if choice is not NoneType)
    if origin is Annotated:
        kind, low, high = arguments
        bounds = f"from {low} to {high}" if high < 2**53 else "above 0" if 0 < low < 1 else f"of at least {low}"
        return f"{_NAMES[kind]} {bounds}"
    if origin is Literal:
        return " or ".join(map(show, arguments))
    if origin in (tuple, Sequence):
        length = f" of {len(arguments)}" if origin is tuple else ""
        return f"a list{length}" + ("" if arguments[0] is Any else f", each {_describe(arguments[0])}")
    if origin is Mapping:
        keys = "" if arguments[0] is str else f" with keys {_describe(arguments[0])}"
        return f"a mapping{keys}" + ("" if arguments[1] is Any else f", each value {_describe(arguments[1])}")
    return _NAMES[hint]


def show(value: Any) -> str:
    """A value for an error message: short, and spelled the same in Python and JavaScript."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, str):
        return repr(value if len(value) <= 120 else value[:60] + "…" + value[-50:])
    if isinstance(value, int | float):
        return f"{value:.15g}" if abs(value) < 1e300 else "a number that large"
    if isinstance(value, list | tuple):
        flat = len(value) <= 4 and not any(isinstance(member, list | tuple) for member in value)
        return f"[{', '.join(map(show, value))}]" if flat else f"a list of {len(value)}"
    if isinstance(value, Mapping):
        return f"a mapping with keys {show(list(value))}"
    return "an object of another kind"


def refuse_unknown(given: Iterable[Any], known: Iterable[str], what: str, code: str = "unknown_option") -> None:
    names = set(known)
    for name in given:
        if name not in names:
            raise UnknownName(name, names, what, code)


class UnknownName(InputError):
    """It keeps the known names, so that a caller which knows more of them, or spells them otherwise, can reword it."""

    def __init__(self, name: Any, known: Iterable[str], what: str, code: str) -> None:
        from difflib import get_close_matches  # slow to import in Pyodide

        self.name, self.known, self.what = name, sorted(known), what
        close = get_close_matches(name[:100], self.known, 1) if isinstance(name, str) else []
        advice = f"did you mean {close[0]!r}?" if close else f"known: {', '.join(self.known)}"
        super().__init__(code, f"unknown {what} {show(name)}; {advice}")

    def among(self, known: Iterable[str]) -> InputError:
        return UnknownName(self.name, known, self.what, self.code)

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args
