"""A model's graphs on a device, with the scheduler that runs them. By itself it encodes pictures."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Self

import numpy as np

from inlaid.core.generation import loading
from inlaid.core.generation.device_check import check_device
from inlaid.core.generation.features import EncodeJob, Encoding, VisionEncoder
from inlaid.core.generation.scheduler import Scheduler
from inlaid.core.generation.signature import read_signatures
from inlaid.core.generation.weights import GPUS, choose_weights
from inlaid.core.host.graphs import Device, Graph
from inlaid.core.host.values import Array, HostFailure, Part
from inlaid.core.options import Running
from inlaid.core.processor import Options, Processor
from inlaid.core.progress import Progress
from inlaid.core.request.parts import read_items
from inlaid.core.validation import refuse_unknown
from inlaid.errors import InlaidError


class Encoder:
    roles: ClassVar[Sequence[str]] = ("vision_encoder",)  # the graphs that it cannot do without
    optional_roles: ClassVar[Sequence[str]] = ()  # and those that it loads with them, where the model has them

    def __init__(self, processor: Processor, graphs: dict[str, Graph], device: Device, running: Running) -> None:
        """`graphs` are by role."""
        self.processor, self.host, self.device = processor, processor.host, device["name"]
        self.dtypes: dict[str, str] = {}
        self.notes: list[str] = []  # why each better device, or a faster way on this one, is not in use
        self.signatures = read_signatures(processor.folder, processor.family)
        self.vision = VisionEncoder(processor, graphs["vision_encoder"], device)
        self.scheduler = Scheduler(self.host, running, self.device)
        self._graphs, self._device, self._running = graphs, device, running

    @classmethod
    def graph_names(cls, processor: Processor) -> dict[str, str]:
        """The file stem of each graph that is loaded at the start, by role."""
        signatures = read_signatures(processor.folder, processor.family)
        if missing := [role for role in cls.roles if role not in signatures]:
            advice = ": it can only be loaded as an Encoder" if "vision_encoder" in signatures else ""
            raise processor.folder.error("unsupported_model", f"it has no {missing[-1]} graph{advice}")
        return {role: signatures[role].name for role in (*cls.optional_roles, *cls.roles) if role in signatures}

    @classmethod
    async def load(cls, processor: Processor, running: Running) -> Self:
        """Load on the first device that works. Only with "auto" is there a second to try."""
        names, signatures = cls.graph_names(processor), read_signatures(processor.folder, processor.family).values()
        replayable = [signature.name for signature in signatures if signature.replayable]
        if isinstance(running.dtype, Mapping):
            known = [signature.name for signature in signatures]
            refuse_unknown(running.dtype, known, "graph in dtype:", "invalid_option")
        devices, passed_over = await loading.usable_devices(processor.host, running.device)
        for device in devices:
            try:
                dtypes = await _choose_weights(processor, list(names.values()), running, device)
                gpu, half = device["name"] in GPUS, any("16" in dtype for dtype in dtypes.values())
                check = (
                    check_device(processor.graphs, device["name"], "float16" if half else "float32") if gpu else None
                )
                graphs = await loading.load_graphs(processor.folder, dtypes, device, replayable, check)
                loaded = cls(processor, {role: graphs[name] for role, name in names.items()}, device, running)
                if gpu:
                    await loaded.try_out()
                break
            except (InlaidError, HostFailure) as error:
                if device is devices[-1] or getattr(error, "code", "runtime") not in ("runtime", "device_unavailable"):
                    raise
                reason = error.unexplained() if isinstance(error, HostFailure) else error
                passed_over.append(f"{device['name']}: {reason}")
        loaded.dtypes, loaded.notes = dtypes, passed_over + loaded.notes
        return loaded

    async def graph(self, role: str) -> Graph:
        """The graph with this role. One that was not needed at the start is loaded now."""
        if role not in self._graphs:
            folder, name = self.processor.folder, self.signatures[role].name
            dtypes = await _choose_weights(self.processor, [name], self._running, self._device)
            self._graphs[role] = (await loading.load_graphs(folder, dtypes, self._device))[name]
        return self._graphs[role]

    async def try_out(self) -> None:
        """Encode a small picture, to see the real weights give finite numbers on this device."""
        if self.device == "cuda" and not await self._resizes_exactly():
            self.notes.append("cuda: pictures are resized on the CPU, because the GPU's pixels failed a check")
        await self.encode([{"image": np.full((8, 8, 3), 99, np.uint8), "detail": "low"}], {"cache": False}, Progress())

    async def encode(self, images: Any, options: Options, progress: Progress) -> list[Array]:
        encodings = await self._prepare(images, options, progress)
        if not (job := EncodeJob(self.vision, encodings, progress)).encoded:
            self.scheduler.submit(job)
            await job.wait()
        return [await self.vision.read(encoding) for encoding in encodings]

    async def _prepare(self, images: Any, options: Options, progress: Progress) -> list[Encoding]:
        call = self.processor.call(options)
        (items,) = await self.processor.plan(call, [read_items("image", images, "images", call.family)], progress)
        return await self.vision.prepare(items, call.request.scope, progress)

    async def _resizes_exactly(self) -> bool:
        """Leave the last pixel steps to the device, if it gives the CPU's values for a picture of noise."""
        picture, made = (np.arange(301 * 403 * 3) ** 2 % 65521).astype(np.uint8).reshape(301, 403, 3), []
        with suppress(HostFailure):
            for self.vision.resizes_on_device in (False, True):
                pixels = await self.vision.pixels(await self._prepare([picture], {"cache": False}, Progress()))
                made.append(await self.host.read(Part.whole(pixels)))
        self.vision.resizes_on_device = len(made) == 2 and np.array_equal(made[0], made[1])
        return self.vision.resizes_on_device


async def _choose_weights(processor: Processor, names: list[str], running: Running, device: Device) -> dict[str, str]:
    return await choose_weights(processor.folder, names, running, device, processor.family.published_dtypes)
