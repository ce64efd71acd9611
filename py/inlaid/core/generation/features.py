"""Image features: the encoder's runs for each picture, shared by all who want that picture and kept for later."""

import math
import sys
from _thread import allocate_lock
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from weakref import WeakValueDictionary

import numpy as np

from inlaid.core.family.family import EncoderRun
from inlaid.core.generation.decoder import Features
from inlaid.core.generation.job import Job
from inlaid.core.host.graphs import Device, Graph
from inlaid.core.host.values import Array, Part, Tensor
from inlaid.core.media.items import Item
from inlaid.core.pixels.on_device import DevicePixels
from inlaid.core.processor import Processor
from inlaid.core.progress import Progress
from inlaid.errors import InlaidError, InputError

# The most tiles in one run. On a CPU they go one by one, which needs less memory and is no slower.
GPU_TILES = {"cuda": 16, "webgpu": 8}


class Encoding:
    """One item's way through the encoder. Any request that needs the item may do its next run."""

    def __init__(
        self,
        item: Item,
        runs: Sequence[EncoderRun] = (),
        tensors: Sequence[Tensor] = (),
        on_device: DevicePixels | None = None,
    ) -> None:
        self.item: Item | None = item if runs else None  # It has the pixels, which are let go after the last run.
        self.on_device = on_device
        self.runs, self.tensors = deque(runs), list(tensors)
        self.uncounted = 0  # units that have been encoded, and that no request has counted as its own yet
        self.rows = None if item.embeds is not None else item.family.feature_rows(item.plan)

    @property
    def units_left(self) -> int:
        return sum(len(run.units) for run in self.runs)

    @property
    def kind(self) -> object:
        """What its next run must have in common with another's for the two to be one."""
        _, shape, _, axis = self.runs[0]
        return axis, [size for number, size in enumerate(shape) if number != axis], bool(self.on_device)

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
        self.resizes_on_device = False
        self._under_way: WeakValueDictionary[Hashable, Encoding] = WeakValueDictionary()
        self._lock = allocate_lock()

    async def prepare(self, items: Sequence[Item], scope: str | None, progress: Progress) -> list[Encoding]:
        """Each item's encoding: a finished one, one that another request has begun, or a new one with its pixels."""
        found = {key(item): known for item in items if (known := self._known(item, scope))}
        wanted = {key(item): item for item in items if key(item) not in found}
        runs = {name: self._runs(item) for name, item in wanted.items()}
        new = [item for item in items if key(item) in wanted]
        graphs, device = self.processor.graphs, self._device["name"]
        on_device = {
            item: DevicePixels(item, graphs, device)
            for item in new
            if self.resizes_on_device and not item.cache.get("pixels", item.key)
        }
        await self.processor.pixels.render([on_device[i].early if i in on_device else i for i in new], progress)
        with self._lock:  # Another request may have got there while the pixels were made.
            for name, item in wanted.items():
                found[name] = self._known(item, scope) or Encoding(item, runs[name], on_device=on_device.get(item))
                if scope is not None:
                    self._under_way[scope, name] = found[name]
        return [found[key(item)] for item in items]

    async def advance(self, encoding: Encoding, waiting: Iterable[Encoding] = ()) -> None:
        """Do an encoding's next run, and with it those of any `waiting` ones that fit in."""
        together = self._together(encoding, waiting)
        run, *others = (own.runs[0] for own in together)
        feeds: dict[str, Tensor] = {"pixel_values": await self.pixels(together)}
        for name in self._ports.keys() & run.feeds.keys():
            given = np.concatenate([own.feeds[name] for own in (run, *others)], run.axis) if others else run.feeds[name]
            feeds[name] = given.astype(self._ports[name]["dtype"], order="C", copy=False)
        outputs = await self.host.run(self._graph["ref"], feeds, {}, True)
        features = outputs["image_features" if "image_features" in outputs else self._graph["outputs"][0]["name"]]
        own, *shares = await self._shares(features, together) if others else [features]
        for other, share in zip(together[1:], shares, strict=True):
            with suppress(InlaidError):  # Its own request will meet the same misfit.
                self._add(other, share)
        self._add(encoding, own)

    async def pixels(self, together: Sequence[Encoding]) -> Tensor:
        """`pixel_values` for the next run of each."""
        dtype, runs = self._ports["pixel_values"]["dtype"], [own.runs[0] for own in together]
        shape, axis = list(runs[0].shape), runs[0].axis or 0
        shape[axis] = sum(run.shape[axis] for run in runs)
        if on_device := together[0].on_device:
            pieces = []
            for own, run in zip(together, runs, strict=True):
                assert own.on_device
                pieces += await own.on_device.units(run.units, dtype)
            return await on_device.shaped(pieces, shape)

        items = [own.item for own in together if own.item]
        sizes = [
            sum(len(inside) * item.plan.sheets[number].unit_size for number, inside in item.plan.by_sheet(run.units))
            for item, run in zip(items, runs, strict=True)
        ]
        pixels = await (self.host.zeros if sum(sizes) < math.prod(shape) else self.host.scratch)(dtype, shape)
        jobs = []
        for item, run, start in zip(items, runs, accumulate(sizes, initial=0), strict=False):
            jobs += await self.processor.pixels.jobs(item, pixels, start, run.units)
        await self.host.compute(jobs)
        return pixels

    async def read(self, encoding: Encoding) -> Array:
        """A finished encoding's (tokens, hidden) features."""
        parts = [await self.host.read(Part(t, 0, (row_count(t), t.shape[-1]))) for t in encoding.tensors]
        features = np.concatenate(parts, dtype=np.float32)
        return finite(features if encoding.rows is None else features[encoding.rows], "the image encoder")

    def _together(self, first: Encoding, waiting: Iterable[Encoding]) -> list[Encoding]:
        assert first.item
        together, room = [first], self._most(first.item) - len(first.runs[0].units)
        for other in waiting if room > 0 and first.runs[0].axis is not None else ():
            if other.runs and other not in together and other.kind == first.kind and len(other.runs[0].units) <= room:
                together.append(other)
                room -= len(other.runs[0].units)
        return together

    async def _shares(self, features: Tensor, together: Sequence[Encoding]) -> list[Tensor]:
        """Each one's rows of a run that they had together."""
        name, device = f"share_{features.dtype}", self._device["name"]
        units = np.cumsum([0, *(len(own.runs[0].units) for own in together)], dtype=np.int64)
        edges = pairwise(units[:, None] * (row_count(features) // units[-1]))
        runs = ({"features": features, "start": start, "end": end} for start, end in edges)
        return [await self.processor.graphs.run(name, device, feeds, lasting=True) for feeds in runs]

    def _add(self, encoding: Encoding, features: Tensor) -> None:
        """Take the features of an encoding's next run."""
        item, tensors = encoding.item, [*encoding.tensors, features]
        assert item
        if len(encoding.runs) == 1:
            rows, needed = sum(map(row_count, tensors)), item.plan.tokens
            if rows != needed if encoding.rows is None else rows <= encoding.rows.max():
                raise self._misfit(item, f"the encoder gave {rows} features for {needed} places")
            item.cache.put("features", key(item), value=tensors, size=sum(tensor.nbytes for tensor in tensors))
            encoding.item = encoding.on_device = None
        encoding.tensors = tensors
        encoding.uncounted += len(encoding.runs.popleft().units)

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
        if self._device["name"] not in GPU_TILES:
            return 1
        sheet = item.plan.sheets[0]
        scores = 4 * 16 * max(sheet.unit_width * sheet.unit_height // 14**2, 1) ** 2
        fitting = self._device.get("largest_tensor", sys.maxsize) // scores
        return max(1, min(GPU_TILES[self._device["name"]], fitting))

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

    async def work(self, others: Sequence[Job]) -> bool:
        if encoding := next((encoding for encoding in self._unfinished if encoding.runs), None):
            self.report("encode", self._total - sum(e.units_left for e in self._unfinished), self._total)
            with self.progress.stage("encode"):
                waiting = (own for job in (self, *others) if isinstance(job, EncodeJob) for own in job._unfinished)
                await self._encoder.advance(encoding, waiting)
        for encoding in self._unfinished:
            self.progress.tiles, encoding.uncounted = self.progress.tiles + encoding.uncounted, 0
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
