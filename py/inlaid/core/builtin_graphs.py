"""The core's own ONNX graphs, which `build/graphs.py` writes into `graphs/`."""

import pkgutil
from collections.abc import Mapping

from inlaid.core.host import Host
from inlaid.core.host.values import Ref, Tensor


class BuiltinGraphs:
    def __init__(self, host: Host) -> None:
        self.host = host
        self._loaded: dict[tuple[str, str | None], Ref] = {}

    async def get(self, name: str, device: str | None = None) -> Ref:
        """With no device, it is a pixel graph."""
        if (name, device) not in self._loaded:
            model = pkgutil.get_data("inlaid.core", f"graphs/{name}.onnx")
            self._loaded[name, device] = (await self.host.load_graph(model, {}, device))["ref"]
        return self._loaded[name, device]

    async def run(self, name: str, device: str, feeds: Mapping[str, Tensor], lasting: bool = False) -> Tensor:
        """The output of a graph that has only one. It stays on the device."""
        return (await self.host.run(await self.get(name, device), feeds, {}, lasting))["out"]
