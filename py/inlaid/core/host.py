"""What the core asks of the runtime it lives in. `js/worker/services.ts` provides the same in JavaScript.

A host reports facts and moves data; the core decides and words the errors. Everything large (files, pixels,
features, KV caches) stays with the host behind a `Ref` or a `Tensor`, and lives as long as the core holds it.
Arguments and results are otherwise plain JSON data, bytes or numpy arrays, so they can cross into JavaScript.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, NotRequired, Protocol, TypeAlias, TypedDict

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


class Job(NamedTuple):
    """One run of a pixel graph, which reads `source` as its input `lines` and fills `target`."""

    source: Part
    graph: Ref
    feeds: dict[str, Array]
    target: Part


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


class Header(TypedDict):
    """A picture's size as a person sees it, that is, after orientation."""

    width: int
    height: int


class Container(TypedDict):
    """What a picture file's structure says, as `inlaid.core.media.formats` reads it."""

    format: str
    complete: bool
    width: int  # before `orientation`
    height: int
    orientation: int | None  # from its EXIF, which a decoder must not apply
    edits: list[tuple[int, int, bytes]]  # rising byte ranges that a decoder must not see, and what goes in their place
    frame: NotRequired[Box]  # where a GIF's first frame lies on its canvas, or what an AVIF or a HEIC is cropped to
    spare_channel: NotRequired[bool]  # whether a TIFF's extra channel is not alpha, but a saved selection or the like
    premultiplied: NotRequired[bool]  # whether an AVIF's or a HEIC's colours are stored multiplied by alpha


class Decoded(TypedDict):
    """A picture as its decoder leaves it. The core finishes it with graphs, the same way on every host."""

    pixels: Tensor  # uint8 (height, width, channels): grey, grey and alpha, RGB, or RGB and a fourth byte
    alpha: bool  # whether the last channel is straight alpha that may be below 255; otherwise a fourth is padding
    orientation: int  # the EXIF orientation, 1 to 8, that is still to be applied
    blue_first: NotRequired[bool]  # whether the colours are in the order BGR


class Clip(TypedDict):
    """A video file's frames, read without decoding them."""

    width: int  # before `orientation`
    height: int
    orientation: int
    times: list[float]  # when each frame is shown, ascending, in seconds from the first


class AddedToken(TypedDict):
    id: int
    content: str
    special: bool
    lstrip: bool
    rstrip: bool


class Tiktoken(TypedDict):
    """What a `tiktoken.model` file leaves unsaid."""

    pattern: str  # the split pattern, in tiktoken's own syntax
    added: dict[str, int]


class Vocabulary(TypedDict):
    ref: Ref
    size: int  # the highest id, plus one
    added: list[AddedToken]
    prefix: list[int]  # ids that the tokenizer's post-processor puts before a text, such as BOS
    suffix: list[int]  # and after it


class Port(TypedDict):
    """A graph's input or output. A dimension is None where it may vary."""

    name: str
    dtype: str
    shape: list[int | None]


class Graph(TypedDict):
    ref: Ref
    inputs: list[Port]
    outputs: list[Port]


class File(TypedDict):
    ref: Ref
    size: int
    header: NotRequired[Header]  # only for a picture object, which has no bytes to read one from
    serial: NotRequired[int]  # the same whenever the caller gives the same object, for one that cannot change


class Pictures(Protocol):
    """Decoders. `file` holds a whole file's bytes. Each call raises `HostFailure` for a file it cannot read."""

    async def decode_ahead(self, file: Ref, container: Container) -> None:
        """Start on a file that `decode` is about to be asked for."""

    async def decode(self, file: Ref, container: Container | None) -> Decoded:
        """Decode the first frame to 8 bits, with no colour profile applied. A picture object has no container."""

    async def probe_video(self, file: Ref, format: str) -> Clip: ...

    async def open_frames(self, file: Ref, format: str, indices: Sequence[int]) -> Ref:
        """Start a stream of the frames at `indices`, which rise strictly and count through `Clip.times`."""

    async def next_frame(self, frames: Ref) -> Decoded: ...

    async def close_frames(self, frames: Ref) -> None: ...


class Tokenizers(Protocol):
    async def open_tokenizer(self, file: Ref, overrides: Mapping[str, Any], tiktoken: Tiktoken | None) -> Vocabulary:
        """Load a `tokenizer.json` with `overrides` in place of its top-level sections, or a `tiktoken.model`.

        With None for the file, `overrides` are the whole tokenizer.
        """

    async def reserve(self, tokenizer: Ref, ids: Sequence[int]) -> None:
        """Make `encode` treat the spelling of these added tokens, and of every special one, as ordinary text."""

    async def encode(self, tokenizer: Ref, texts: Sequence[str], opening: bool) -> list[Array]:
        """Encode each text with no prefix or suffix: as a prompt's start if `opening`, else as following a token."""

    async def decode_ids(self, tokenizer: Ref, ids: Sequence[int]) -> str:
        """Ids to text, added tokens included. Unknown ids give nothing, and broken UTF-8 gives U+FFFD."""

    async def token_ids(self, tokenizer: Ref, tokens: Sequence[str]) -> list[int | None]: ...


class Files(Protocol):
    async def open(self, source: object, max_bytes: int, seconds: float) -> File:
        """Take what a caller gave: a path as a string, bytes, or one of the platform's file or picture objects.

        In a page, a path is a URL to download within `seconds`. Raises `HostFailure("type")` for anything else.
        """

    async def fetch(self, url: str, max_bytes: int, seconds: float, follow: bool) -> File | str:
        """Download a picture or a video. Unless `follow`, a redirect gives its location in place of the file."""

    async def digest(self, content: Ref | Tensor) -> str:
        """SHA-256, in hex."""

    async def read_bytes(self, file: Ref, start: int, count: int) -> bytes:
        """Some of a file from `open` or `fetch`."""

    async def has_files(self, folder: Ref, names: Sequence[str]) -> list[bool]: ...

    async def model_files(self, folder: Ref, names: Sequence[str]) -> list[File | None]:
        """Get files of a model folder, from a cache where possible. None stands for one that it does not have."""

    async def forget(self, folder: Ref, name: str) -> None:
        """Drop a bad file from the download cache."""

    async def read_file(self, file: Ref, count: int) -> bytes:
        """The first `count` bytes."""


class Device(TypedDict):
    name: Literal["cpu", "cuda", "wasm", "webgpu"]
    half: bool  # whether it computes in float16
    problem: str | None  # why it cannot be used
    emulated: bool  # a GPU that is really the CPU, and so is used only when it is asked for


class Graphs(Protocol):
    """ONNX Runtime. A failure in it is `HostFailure("runtime", its words)`."""

    @property
    def pixel_workers(self) -> int:
        """How many jobs `compute` runs side by side."""

    async def devices(self) -> list[Device]:
        """Best first. The last is always usable."""

    async def load_graph(self, model: Ref | bytes, data: Mapping[str, Ref], device: str | None) -> Graph:
        """Load a graph and its external data files. With no device it is a pixel graph, for `compute`."""

    async def run(self, graph: Ref, feeds: Mapping[str, Tensor], over: Mapping[str, str] = {}) -> dict[str, Tensor]:
        """Run a graph. Its outputs stay on its device.

        On "cpu" and "cuda", `over` may name an input for an output to be written over. That output is not returned.
        """

    async def output(self, dtype: str, shape: Sequence[int], ones: Sequence[tuple[int, int]]) -> tuple[Tensor, Ref]:
        """Start on a tensor for the caller: zeros, with ones in the given half-open runs of elements.

        The core may use it only as the target of jobs. It is made in the background, which `complete` waits for.
        """

    async def complete(self, pending: Sequence[Ref]) -> None: ...

    async def zeros(self, dtype: str, shape: Sequence[int]) -> Tensor: ...

    async def scratch(self, dtype: str, shape: Sequence[int]) -> Tensor:
        """A tensor that jobs will fill and that no caller will see, so that its memory may have been used before."""

    async def compute(self, jobs: Sequence[Job]) -> None: ...

    async def read(self, part: Part) -> Array: ...


class Host(Files, Pictures, Tokenizers, Graphs, Protocol):
    pass
