"""Gives planned items their pixels: from the cache, or by decoding each distinct one once."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from inlaid.core.builtin_graphs import BuiltinGraphs
from inlaid.core.family.plan import Picture
from inlaid.core.host.graphs import Job
from inlaid.core.host.pictures import Decoded, Planes
from inlaid.core.host.values import HostFailure, Tensor
from inlaid.core.media.items import Item, missing
from inlaid.core.media.sources import Opened, explain
from inlaid.core.media.video import Frames
from inlaid.core.pixels.colour import Colours, is_hdr
from inlaid.core.pixels.packing import pack
from inlaid.core.pixels.raster import Raster, Rasters, cropped
from inlaid.core.progress import Progress
from inlaid.errors import InputError

BICUBIC = 3
AHEAD_PIXELS = 64_000_000  # the most that may be decoded before its turn


class PixelPipeline:
    def __init__(self, graphs: BuiltinGraphs) -> None:
        self.host, self.graphs, self.rasters = graphs.host, graphs, Rasters(graphs)
        self.colours = Colours(graphs)

    async def render(self, items: Sequence[Item], progress: Progress) -> None:
        # Every hit is taken first, so that this request's misses cannot push its hits out.
        wanted: dict[Hashable, list[Item]] = defaultdict(list)
        for item in items:
            if item.embeds is None and item.plan.sheets:
                item.rasters = item.cache.get("pixels", item.key)
                item.cached = item.rasters is not None
                if not item.cached:
                    wanted[item.key].append(item)
        if gone := [item for twins in wanted.values() if not any(twin.files for twin in twins) for item in twins]:
            raise missing(gone)

        leaders = [next(twin for twin in twins if twin.files) for twins in wanted.values()]
        queue = [(item, item.files[n], n) for item in leaders if not _is_clip(item) for n in item.plan.by_frame]
        for done, (item, twins) in enumerate(zip(leaders, wanted.values(), strict=True)):
            progress.report("pixels", done, len(leaders))
            try:
                rasters = await self._render(item, queue, progress)
            except HostFailure as failure:
                raise explain(failure, item.source.where) from None
            size = sum(raster.data.nbytes + raster.rows.nbytes + raster.cells.nbytes for raster in rasters)
            item.cache.put("pixels", item.key, value=rasters, size=size)
            for twin in twins:
                twin.rasters = rasters

    async def jobs(self, item: Item, out: Tensor, start: int, units: range) -> list[Job]:
        """Jobs that write some of a rendered item's units into `out`, normalised, from element `start` on."""
        assert item.rasters is not None
        jobs = []
        for number, inside in item.plan.by_sheet(units):
            sheet = item.plan.sheets[number]
            jobs += await pack(self.graphs, sheet, item.rasters[number], item.family.normal, out, start, inside)
            start += len(inside) * sheet.unit_size
        return jobs

    async def _render(self, item: Item, queue: list[tuple[Item, Opened, int]], progress: Progress) -> list[Raster]:
        """Frames are decoded in order, and each is let go as soon as its sheets have what they need from it."""
        needs = item.plan.by_frame
        rendered: dict[Picture, Raster] = {}
        sheets: list[Raster] = []
        stream = (
            Frames(self.host, await item.files[0].video(item.source.where), list(needs)) if _is_clip(item) else None
        )
        try:
            for number, pictures in needs.items():
                with progress.stage("decode"):
                    decoded = await (stream.next() if stream else self._decode_next(queue))
                with progress.stage("resize"):
                    planes = not stream and item.files[number].planes
                    rendered |= await self._finish(decoded, planes, item, number, pictures)
                    del decoded
                    for sheet in item.plan.sheets[len(sheets) :]:
                        if any(picture not in rendered for picture in sheet.frames):
                            break
                        sheets.append(await self.rasters.join([rendered[picture] for picture in sheet.frames]))
        finally:
            if stream:
                await stream.close()
        return sheets

    async def _decode_next(self, queue: list[tuple[Item, Opened, int]]) -> Decoded:
        _, file, _ = queue.pop(0)
        pixels = 0
        for item, later, number in queue[:2]:
            pixels += item.media.frame(number).width * item.media.frame(number).height
            if later is not file and pixels <= AHEAD_PIXELS:
                await later.decode_ahead()
        return await file.decode()

    async def _finish(
        self, decoded: Decoded | Planes, planes: bool, item: Item, number: int, pictures: Sequence[Picture]
    ) -> dict[Picture, Raster]:
        source = item.media.frame(number)
        if "samples" in decoded:
            given, raster = decoded["samples"], await self.colours.from_planes(decoded)
        else:
            given, raster = decoded["pixels"], await self.rasters.opaque(decoded, planes)
            if "colour" in decoded and is_hdr(decoded["colour"]):
                raster = await self.colours.tone_map(raster, decoded["colour"])
            if "crop" in decoded:
                raster = cropped(raster, *decoded["crop"])
        raster = await self.rasters.upright(raster, decoded["orientation"])
        size = len(raster.cells), len(raster.rows)
        if _is_clip(item):  # its pixels may not be square, and a recording may change size part-way
            stored = Picture(*size)
            raster = await self.rasters.render(stored.resize(source.width, source.height, BICUBIC), {stored: raster})
        elif size != (source.width, source.height):
            problem = f"its header says {source.width}×{source.height} pixels, and it holds {size[0]}×{size[1]}"
            raise InputError("damaged_file", f"{item.source.where}: the file is damaged ({problem})")
        done = {source: raster}
        return {
            picture: await self.rasters.settle(await self.rasters.render(picture, done), given) for picture in pictures
        }


def _is_clip(item: Item) -> bool:
    return item.media.kind != "image" and not item.media.sizes
