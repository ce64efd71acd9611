"""Image features: the encoder's runs for each picture, shared by all who want that picture and kept for later."""

import math
import sys
from _thread import allocate_lock
from collections import deque
from collections.abc import Hashable, Sequence
from weakref import WeakValueDictionary

import numpy as np

from inlaid.core.family.family import EncoderRun
from inlaid.core.generation.decoder import Features
from inlaid.core.generation.job import Job
from inlaid.core.generation.weights import GPUS
from inlaid.core.host.graphs import Device, Graph
from inlaid.core.host.values import Array, Part, Tensor
from inlaid.core.media.items import Item
from inlaid.core.processor import Processor
from inlaid.core.progress import Progress
from inlaid.errors import InlaidError, InputError

GPU_TILES = 8  # On a CPU tiles go one by one: that needs less memory, and int8 results don't depend on neighbours.


class Encoding:
    """One item's way through the encoder. Any request that needs the item may do its next run."""

    def __init__(self, item: Item, runs: Sequence[EncoderRun] = (), tensors: Sequence[Tensor] = ()) -> None:
        self.item: Item | None = item if runs else None  # It has the pixels, which are let go after the last run.
        self.runs, self.tensors = deque(runs), list(tensors)
        self.rows = None if item.embeds is not None else item.family.feature_rows(item.plan)

    @property
    def units_left(self) -> int:
        return sum(len(run.units) for run in self.runs)

    def placed(self, positions: Array) -> list[Features]:
        """The features for an item whose placeholders are at `positions`."""
        rows, features = np.arange(len(positions), dtype=np.int64) if self.rows is None else self.rows, []
        for tensor in self.tensors:
            own = (rows >= 0) & (rows < row_count(tensor))
            features.append(Features(tensor, rows[own].astype(np.int64), positions[own]))
            rows = rows - row_count(tensor)
        return features


class VisionEncoder:
    def __init__(self, processor: Processor, graph: Graph, device: Device) -> None:
        self.processor, self.host, self._graph = processor, processor.host, graph
        self._ports = {port["name"]: port for port in graph["inputs"]}
        self._device = device
        self._under_way: WeakValueDictionary[Hashable, Encoding] = WeakValueDictionary()
        self._lock = allocate_lock()

    async def prepare(self, items: Sequence[Item], scope: str | None, progress: Progress) -> list[Encoding]:
        """Each item's encoding: a finished one, one that another request has begun, or a new one with its pixels."""
        found = {key(item): known for item in items if (known := self._known(item, scope))}
        wanted = {key(item): item for item in items if key(item) not in found}
        runs = {name: self._runs(item) for name, item in wanted.items()}
        await self.processor.pixels.render([item for item in items if key(item) in wanted], progress)
        with self._lock:  # Another request may have got there while the pixels were made.
            for name, item in wanted.items():
                found[name] = self._known(item, scope) or Encoding(item, runs[name])
                if scope is not None:
                    self._under_way[scope, name] = found[name]
        return [found[key(item)] for item in items]

    async def advance(self, encoding: Encoding) -> int:
        """Do an encoding's next run. Returns the number of its units."""
        item, (units, shape, given) = encoding.item, encoding.runs[0]
        assert item
        dtype = self._ports["pixel_values"]["dtype"]
        sizes = [sheet.unit_size for sheet in item.plan.sheets for _ in range(sheet.units)]
        padded = sum(sizes[units.start : units.stop]) < math.prod(shape)
        pixels = await (self.host.zeros if padded else self.host.scratch)(dtype, shape)
        await self.host.compute(await self.processor.pixels.jobs(item, pixels, 0, units))
        feeds = {
            name: given[name].astype(port["dtype"], copy=False) for name, port in self._ports.items() if name in given
        }
        outputs = await self.host.run(self._graph["ref"], {**feeds, "pixel_values": pixels}, {}, True)
        name = "image_features" if "image_features" in outputs else self._graph["outputs"][0]["name"]
        tensors = [*encoding.tensors, outputs[name]]

        if len(encoding.runs) == 1:
            rows, needed = sum(map(row_count, tensors)), item.plan.tokens
            if rows != needed if encoding.rows is None else rows <= encoding.rows.max():
                raise self._misfit(item, f"the encoder gave {rows} features for {needed} places")
            item.cache.put("features", key(item), value=tensors, size=sum(tensor.nbytes for tensor in tensors))
            encoding.item = None
        encoding.tensors = tensors
        encoding.runs.popleft()
        return len(units)

    async def read(self, encoding: Encoding) -> Array:
        """A finished encoding's (tokens, hidden) features."""
        parts = [await self.host.read(Part(t, 0, (row_count(t), t.shape[-1]))) for t in encoding.tensors]
        features = np.concatenate(parts, dtype=np.float32)
        return finite(features if encoding.rows is None else features[encoding.rows], "the image encoder")

    def _known(self, item: Item, scope: str | None) -> Encoding | None:
        if item.embeds is not None:
            return Encoding(item, tensors=[item.embeds])
        # In this order, because an encoding is put in the cache before it stops being under way.
        begun, tensors = self._under_way.get((scope, key(item))), item.cache.get("features", key(item))
        item.cached = item.cached or bool(tensors)
        return Encoding(item, tensors=tensors) if tensors else begun

    def _runs(self, item: Item) -> list[EncoderRun]:
        runs = list(item.family.encoder_runs(item.plan, self._most(item)))
        if unknown := set(self._ports) - {"pixel_values", *runs[0].feeds}:
            raise self.processor.folder.error(
                "model_format", f"its image encoder takes unknown inputs {sorted(unknown)}"
            )
        wanted = self._ports["pixel_values"]["shape"]
        for shape in {run.shape for run in runs}:
            if len(shape) != len(wanted) or any(
                size not in (None, ours) for size, ours in zip(wanted, shape, strict=True)
            ):
                takes = ", ".join(str(size or "any") for size in wanted)
                raise self._misfit(item, f"the encoder takes pixels of shape ({takes}), and these have {shape}")
        return runs

    def _most(self, item: Item) -> int:
        """How many tiles go in one run, so that attention's scores fit: those of 16 heads over 14-pixel patches."""
        if self._device["name"] not in GPUS:
            return 1
        sheet = item.plan.sheets[0]
        scores = 4 * 16 * max(sheet.unit_width * sheet.unit_height // 14**2, 1) ** 2
        return max(1, min(GPU_TILES, self._device.get("largest_tensor", sys.maxsize) // scores))

    def _misfit(self, item: Item, problem: str) -> InlaidError:
        """The request is at fault if it changed a setting, and otherwise the model's own files disagree."""
        own = self.processor.video if item.source.modality == "video" else self.processor.family
        if changed := [name for name, value in item.family.values().items() if value != getattr(own, name)]:
            return InputError("invalid_option", f"{item.source.where}: {problem}: check {', '.join(changed)}")
        return InlaidError("model_format", f"{item.source.where}: {problem}: check the model's preprocessor settings")


class EncodeJob(Job):
    """Finishes some encodings."""

    def __init__(self, encoder: VisionEncoder, encodings: Sequence[Encoding], progress: Progress) -> None:
        super().__init__(encoder.host, progress)
        self._encoder = encoder
        self._unfinished = [encoding for encoding in dict.fromkeys(encodings) if encoding.runs]
        self._total = sum(encoding.units_left for encoding in self._unfinished)

    @property
    def encoded(self) -> bool:
        return not self._unfinished

    @property
    def remaining(self) -> int:
        return sum(e.item.plan.tokens * e.units_left // e.item.plan.units for e in self._unfinished if e.item)

    async def work(self) -> bool:
        if encoding := next((encoding for encoding in self._unfinished if encoding.runs), None):
            self.report("encode", self._total - sum(e.units_left for e in self._unfinished), self._total)
            with self.progress.stage("encode"):
                self.progress.tiles += await self._encoder.advance(encoding)
        self._unfinished = [encoding for encoding in self._unfinished if encoding.runs]
        if self.encoded:
            self.report("encode", self._total, self._total)
            self.notify()
        return self.encoded


def key(item: Item) -> Hashable:
    """What an item's features depend on. With the number of places in it, a misfit is found on every call."""
    return item.features_key, item.plan.tokens


def row_count(features: Tensor) -> int:
    return math.prod(features.shape[:-1])


def finite(values: Array, what: str) -> Array:
    if not np.isfinite(values).all():
        raise InlaidError("runtime", f"{what} gave values that are not finite: try another dtype or device")
    return values
