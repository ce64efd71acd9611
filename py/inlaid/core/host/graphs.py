"""The host's ONNX Runtime."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, NotRequired, Protocol, TypedDict

from inlaid.core.host.values import Array, Part, Ref, Tensor


class Job(NamedTuple):
    """One run of a pixel graph, which reads `source` as its input `lines` and fills `target`."""

    source: Part
    graph: Ref
    feeds: dict[str, Array]
    target: Part


class Port(TypedDict):
    """A graph's input or output. A dimension is None where it may vary."""

    name: str
    dtype: str
    shape: list[int | None]


class Graph(TypedDict):
    ref: Ref
    inputs: list[Port]
    outputs: list[Port]
    replays: NotRequired[bool]  # whether a run that is `repeated` is recorded once, and then replayed


class Device(TypedDict):
    name: Literal["cpu", "cuda", "wasm", "webgpu"]
    half: bool  # whether it computes in float16
    problem: str | None  # why it cannot be used
    emulated: bool | None  # whether a GPU is really the CPU. Unless that is known to be false, it must be asked for
    largest_tensor: NotRequired[int]  # in bytes, where there is a limit
    memory: NotRequired[int]  # its bytes, as far as the host can tell
    queues: NotRequired[bool]  # whether a run returns once its work is queued, and only `read` waits for that


class Graphs(Protocol):
    """ONNX Runtime. A failure in it is `HostFailure("runtime", its words)`."""

    @property
    def pixel_workers(self) -> int:
        """How many jobs `compute` runs side by side."""

    async def devices(self) -> list[Device]:
        """Best first. The last is always usable."""

    async def warm_up(self, device: str) -> None:
        """Start on what this device and the pixel workers need, without waiting. Their first use reports failures."""

    async def load_graph(
        self, model: Ref | bytes, data: Mapping[str, Ref], device: str | None, replayable: bool = False
    ) -> Graph:
        """Load a graph and its external data files. With no device it is a pixel graph, for `compute`."""

    async def run(
        self,
        graph: Ref,
        feeds: Mapping[str, Tensor],
        over: Mapping[str, str] = {},
        lasting: bool = False,
        repeated: bool = False,
    ) -> dict[str, Tensor]:
        """Run a graph. Its outputs stay on its device.

        Except on "wasm", `over` may name an input for an output to be written over. That output is not returned.
        Outputs that are `lasting` will be kept for long, so they should not lie among the graph's scratch memory.

        A graph that `replays` can be told that a run is `repeated`: all such runs over the same tensors have feeds of
        the same shapes, and the same scalars. The outputs of one hold only until the graph runs again.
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

    async def read_ahead(self, tensor: Tensor) -> None:
        """Start on a `read` of a tensor that nothing else will use, so that it does not wait for later runs."""

    async def read(self, part: Part) -> Array: ...
