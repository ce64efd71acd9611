"""What crosses between the core and any host: references, tensors and failures."""

from typing import Any, NamedTuple, Protocol, TypeAlias

from numpy import ndarray

from inlaid.errors import InlaidError

Array: TypeAlias = ndarray[Any, Any]
Ref: TypeAlias = Any
Box: TypeAlias = tuple[int, int, int, int]  # left, top, width and height


class Tensor(Protocol):
    """A C-ordered array that the host holds. A numpy array is one too."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> Any: ...  # `str()` of it is numpy's name for the type
    @property
    def nbytes(self) -> int: ...


class Part(NamedTuple):
    """A run of a tensor's elements, seen with a shape of its own. Nothing is copied."""

    tensor: Tensor
    start: int
    shape: tuple[int, ...]

    @staticmethod
    def whole(tensor: Tensor) -> "Part":
        return Part(tensor, 0, tensor.shape)


class HostFailure(Exception):
    """A service could not do its job, for a reason that the core can explain.

    Pictures and video: `unknown` (no format recognised), `unsupported` (detail: the format's name in capitals),
    `incomplete`, `damaged` (detail: the decoder's words), `unavailable` (detail: what to install).
    Files and URLs: `missing`, `denied`, `offline`, `broken`, `timeout`, `too_large`.
    """

    def __init__(self, kind: str, detail: str = "") -> None:
        super().__init__(kind, detail)
        self.kind = kind
        self.detail = detail

    def unexplained(self) -> InlaidError:
        """The error for a failure that was no request's fault."""
        if self.kind == "asset":
            return InlaidError("asset", self.detail)
        return InlaidError("runtime", f"ONNX Runtime failed: {self.detail}" if self.kind == "runtime" else self.detail)
