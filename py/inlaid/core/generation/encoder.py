"""Runs the image encoder, and keeps its features so that no picture is encoded twice."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from inlaid.core.generation import loading
from inlaid.core.host.graphs import Device, Graph
from inlaid.core.host.values import Array, HostFailure, Part, Tensor
from inlaid.core.media.items import Item
from inlaid.core.options import Running
from inlaid.core.processor import Options, Processor
from inlaid.core.progress import Progress
from inlaid.core.request.parts import read_items
from inlaid.errors import InlaidError

GPU_TILES = 8  # On a CPU tiles go one by one: that needs less memory, and int8 results don't depend on neighbours.


class Encoder:
    graph_names: Sequence[str] = ("vision_encoder",)

    def __init__(self, processor: Processor, graphs: dict[str, Graph], device: Device, running: Running) -> None:
        self.processor, self.host, self.device = processor, processor.host, device["name"]
        self.dtypes: dict[str, str] = {}
        self.passed_over: list[str] = []  # why each better device is not the one in use
        self._graph = graphs["vision_encoder"]
        self._ports = {port["name"]: port for port in self._graph["inputs"]}
        if unknown := set(self._ports) - {"pixel_values", "pixel_attention_mask"}:
            raise processor.folder.error("model_format", f"its vision_encoder takes unknown inputs {sorted(unknown)}")

    @classmethod
    async def load(cls, processor: Processor, running: Running) -> Self:
        """Load on the first device that works. Only with "auto" is there a second to try."""
        devices, passed_over = await loading.usable_devices(processor.host, running.device)
        for device in devices:
            try:
                dtypes = await loading.choose_weights(processor.folder, cls.graph_names, running, device)
                if gpu := device["name"] in loading.GPUS:
                    half = any("16" in dtype for dtype in dtypes.values())
                    await loading.check_device(processor.graphs, device, half)
                loaded = cls(processor, await loading.load_graphs(processor.folder, dtypes, device), device, running)
                if gpu:
                    await loaded.try_out()
                break
            except (InlaidError, HostFailure) as error:
                if device is devices[-1] or getattr(error, "code", "runtime") not in ("runtime", "device_unavailable"):
                    raise
                reason = error.unexplained() if isinstance(error, HostFailure) else error
                passed_over.append(f"{device['name']}: {reason}")
        loaded.dtypes, loaded.passed_over = dtypes, passed_over
        return loaded

    async def try_out(self) -> None:
        """Encode a small picture, to see the real weights give finite numbers on this device."""
        await self.encode([{"image": np.full((8, 8, 3), 99, np.uint8), "detail": "low"}], {}, Progress())

    async def encode(self, images: Any, options: Options, progress: Progress) -> list[Array]:
        call = self.processor.call(options)
        (items,) = await self.processor.plan(call, [read_items("image", images, "images", call.family)], progress)
        results = []
        for tensors in await self.features(items, progress):
            rows = [await self.host.read(Part(t, 0, (row_count(t), t.shape[-1]))) for t in tensors]
            results.append(finite(np.concatenate(rows, dtype=np.float32), "the image encoder"))
        return results

    async def features(self, items: Sequence[Item], progress: Progress) -> list[list[Tensor]]:
        """Each item's features, on the device, a few tiles to a tensor."""
        found: dict[Hashable, list[Tensor]] = {}
        for item in items:
            if item.embeds is not None:
                found[item.features_key] = [item.embeds]
            elif known := item.cache.get("features", item.features_key):
                found[item.features_key], item.cached = known, True
        wanted = [item for item in items if item.features_key not in found]
        await self.processor.pixels.render(wanted, progress)

        distinct = {item.features_key: item for item in wanted}
        done, total = 0, sum(item.plan.units for item in distinct.values())
        step = GPU_TILES if self.device == "cuda" else 1
        for key, item in distinct.items():
            found[key] = tensors = []
            for first in range(0, item.plan.units, step):
                progress.report("encode", done + first, total)
                with progress.stage("encode"):
                    tensors.append(await self._run(item, range(first, min(first + step, item.plan.units))))
            done += item.plan.units
            if (rows := sum(map(row_count, tensors))) != item.plan.tokens:
                problem = f"the encoder gave {rows} features for {item.plan.tokens} places: check the size options"
                raise InlaidError("model_format", f"{item.source.where}: {problem}")
            item.cache.put("features", key, value=tensors, size=sum(tensor.nbytes for tensor in tensors))
        if total:
            progress.report("encode", total, total)
        progress.tiles += total
        return [found[item.features_key] for item in items]

    async def _run(self, item: Item, units: range) -> Tensor:
        port, sheet = self._ports["pixel_values"], item.plan.sheets[0]
        lead = (1, len(units)) if len(port["shape"]) == 5 else (len(units),)
        size = sheet.unit_height, sheet.unit_width
        feeds = {"pixel_values": await self.host.scratch(port["dtype"], (*lead, 3, *size))}
        await self.host.compute(await self.processor.pixels.jobs(item, feeds["pixel_values"], 0, units))
        if mask := self._ports.get("pixel_attention_mask"):
            feeds[mask["name"]] = np.ones((*lead, *size), mask["dtype"])
        outputs = await self.host.run(self._graph["ref"], feeds)
        return outputs["image_features" if "image_features" in outputs else self._graph["outputs"][0]["name"]]


def row_count(features: Tensor) -> int:
    return math.prod(features.shape[:-1])


def finite(values: Array, what: str) -> Array:
    if not np.isfinite(values).all():
        raise InlaidError("runtime", f"{what} gave values that are not finite: try another dtype or device")
    return values
