"""From sources to planned items, reading nothing but headers. Limits and token budgets are applied here."""

from bisect import bisect_right
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from inlaid.core.cache import ScopedCache
from inlaid.core.family.family import Family
from inlaid.core.family.plan import Media, Picture, Plan
from inlaid.core.host import Host
from inlaid.core.host.values import Array, HostFailure
from inlaid.core.media.formats.clips import frame_rate
from inlaid.core.media.sources import Opened, Opener, explain
from inlaid.core.options import Limits, Request
from inlaid.core.pixels.raster import Raster
from inlaid.core.request.parts import Source, has_pixels, is_embedding
from inlaid.errors import InputError
from inlaid.prompt.identifiers import Digested, DigestedArray, digest, identify

LOW_DETAIL_TOKENS = 256


class Item:
    """One item of one request."""

    media: Media
    plan: Plan
    content: Hashable  # what identifies it: the digest of its file, say. None where only tokens are being counted

    def __init__(self, source: Source, family: Family, cache: ScopedCache) -> None:
        self.source, self.family, self.cache = source, family, cache
        self.files: list[Opened] = []  # none for an item that is only a uuid; several for a list of frames
        self.embeds: Array | None = None
        self.rasters: list[Raster] | None = None  # one for each of the plan's sheets
        self.cached = False

    @property
    def key(self) -> Hashable:
        """What its pixels depend on. A uuid is no part of it."""
        return self.content, tuple(self.plan.sheets)

    @property
    def alias(self) -> Hashable:
        """The cache's key for the content that its uuid names."""
        return "uuid", self.source.modality, self.source.uuid

    @property
    def features_key(self) -> Hashable:
        return self.key, self.family.normal

    @property
    def settings(self) -> dict[str, Any]:
        """What its part sets for it alone. Beside a list of frames, `fps` is their own rate, and no setting."""
        names = self.family.names()
        given = {name: value for name, value in self.source.extras.items() if name in names or name == "fps"}
        if self.media.sizes:
            given.pop("fps", None)
        elif "fps" in given and "fps" not in names:
            raise InputError("invalid_option", f"{self.source.where} has `fps`, and this model takes no such option")
        return given

    def identifier(self, model_id: str, options: Mapping[str, Any]) -> str:
        extras = {name: value for name, value in self.source.extras.items() if name != "detail" or value == "low"}
        return identify(model_id, self.source.modality, self.content, self.source.uuid, {**options, **extras})


def missing(items: Sequence[Item]) -> InputError:
    listed = [{"modality": item.source.modality, "uuid": item.source.uuid, "at": item.source.where} for item in items]
    names = ", ".join(f"{item.source.where} (uuid {item.source.uuid!r})" for item in items)
    return InputError("uuid_miss", f"not in the cache, so send again with content: {names}", {"missing": listed})


class Planner:
    """Plans the items of one request."""

    def __init__(self, host: Host, limits: Limits, request: Request, hidden_size: int | None) -> None:
        self.host, self.limits, self.request = host, limits, request
        self.hidden_size = hidden_size
        self.opener = Opener(host, request, limits)
        self._digests: dict[int, Hashable] = {}
        self._uncropped = 0

    async def open(self, items: Sequence[Item], hashing: bool) -> None:
        """Give each item its content and its header. An item that is only a uuid takes them from an earlier one."""
        aliases: dict[Hashable, Item] = {}
        for item in items:
            if item.source.empty:
                raise InputError("invalid_source", f"{item.source.where} has neither content nor a uuid")
            if item.source.value is None:
                continue
            alias = item.alias
            if item.source.uuid is not None and self.request.share_uuids:
                item.cache.discard(alias)  # even if the new content turns out to be bad
            try:
                await self._open(item, hashing or item.source.uuid is not None)
            except HostFailure as failure:
                raise explain(failure, item.source.where) from None
            if item.source.uuid is not None:
                aliases[alias] = item
                if has_pixels(item.source, item.family) and self.request.share_uuids:
                    size = len(item.source.uuid) * 4 + 100 * len(item.media.times)
                    item.cache.put(alias, value=(item.content, item.media), size=size)

        unknown = []
        for item in items:
            if item.source.value is None:
                if twin := aliases.get(item.alias):
                    item.content, item.media = twin.content, twin.media
                    item.files, item.embeds = twin.files, twin.embeds
                elif self.request.share_uuids and (known := item.cache.get(item.alias)):
                    item.content, item.media = known
                else:
                    unknown.append(item)
        if unknown:
            raise missing(unknown)

    def plan(self, items: Sequence[Item]) -> None:
        pixels = values = 0
        for item in items:
            where = item.source.where
            if (settings := item.settings) and not self.request.trusted:
                raise InputError("invalid_message", f"{where} sets {min(settings)!r}, which only a trusted part may do")
            item.family = item.family.for_part(item.source.kind, settings, f"{where}.")
            try:
                item.plan = self._embedded(item, item.embeds) if item.embeds is not None else self._within_budget(item)
            except InputError as error:
                raise InputError(error.code, f"{where}: {error}", error.details) from None
            if item.embeds is not None:
                continue
            frames = {}
            for sheet in item.plan.sheets:
                values += sheet.units * sheet.unit_size
                for picture in sheet.frames:
                    frames[picture.frame] = self._check_steps(picture, where)
            self.limits.check("frames", len(frames), f"{where} needs {len(frames):,} frames")
            pixels += sum(frames.values())
        _check_units(items)
        self.limits.check("request_pixels", pixels, f"the request's pictures have {pixels:,} pixels")
        self.limits.check("output_bytes", 4 * values, f"the request's pixel tensors would take {4 * values:,} bytes")

    def _check_steps(self, picture: Picture, where: str) -> int:
        """Hold every picture on the way to the limit, and give the source's pixels."""
        while picture.parent:
            width, height = picture.width, picture.height
            self.limits.check("image_pixels", width * height, f"{where} would be made {width}×{height} pixels")
            picture = picture.parent
        return picture.width * picture.height

    def _within_budget(self, item: Item) -> Plan:
        family, media, budget = item.family, item.media, self.request.max_image_tokens
        full = family.plan(media)
        wanted = budget or full.tokens
        if item.source.extras.get("detail") == "low":
            wanted = min(wanted, LOW_DETAIL_TOKENS)
        if media.kind != "image" or full.tokens <= wanted:
            return full
        levels = range(1, family.detail_levels(media) + 1)
        level = bisect_right(levels, wanted, key=lambda level: family.plan_at(media, level).tokens)
        plan = family.plan_at(media, max(level, 1)) if levels else full
        if budget and plan.tokens > budget:
            message = f"max_image_tokens is {budget}, and this model needs at least {plan.tokens} for the picture"
            raise InputError("budget_too_small", message, {"budget": budget, "minimum": plan.tokens})
        return plan

    def _embedded(self, item: Item, embeds: Array) -> Plan:
        """The layout that has a place for each row. Only a picture's size can settle it, unless there is just one."""
        family, rows = item.family, len(embeds)
        media = item.media if item.media.width else Media("image", 1024, 1024)
        levels = range(1, family.detail_levels(media) + 1)
        level = bisect_right(levels, rows, key=lambda level: family.plan_at(media, level).tokens)
        full = family.plan(media)
        if not item.media.width:
            alike = not levels and family.plan(Media("image", 1024, 256)).text == full.text
            plans = [family.plan_at(media, 1)] if levels else [full] * alike
        else:
            plans = [full, *([family.plan_at(media, level)] if level else [])]
        for plan in plans:
            if plan.tokens == rows:
                return plan
        advice = f"a {media.width}×{media.height} picture takes {full.tokens}"
        if not item.media.width:
            advice = "their layout depends on the picture: give its `width` and `height` beside `image_embeds`"
        raise InputError("invalid_embeddings", f"the embeddings have {rows} rows, and {advice}")

    async def _open(self, item: Item, hashing: bool) -> None:
        source = item.source
        if source.kind == "image_embeds":
            item.embeds = self._checked_embeds(source)
            size = source.extras.get("width", 0), source.extras.get("height", 0)
            item.media = Media("image", *size) if all(size) else Media("image")
            item.content = DigestedArray("float32", item.embeds.shape, await self.host.digest(item.embeds))
        elif not has_pixels(source, item.family):
            item.media, item.content = Media(source.kind, data=source.value), digest(source.value)
        elif source.kind != "image" and (frames := _frames(source.value)) is not None:
            await self._open_frames(item, frames, hashing)
        else:
            if source.kind not in ("image", "video") or "times" in source.extras:
                raise InputError("invalid_source", f"{source.where} must be a list of frames")
            item.files = [await self.opener.open(source.value, source, source.where)]
            item.content, item.media = await self._recognise(item, source.kind, source.where, hashing)

    async def _open_frames(self, item: Item, frames: Sequence[Any], hashing: bool) -> None:
        source, count = item.source, len(frames)
        self.limits.check("frames", count, f"{source.where} has {count:,} frames")
        times, rate = _timing(source, count)
        contents, sizes = [], []
        for number, frame in enumerate(frames):
            where = f"{source.where}, frame {number}"
            item.files.append(await self.opener.open(frame, source, where))
            content, media = await self._recognise(item, "image", where, hashing)
            contents.append(content)
            sizes.append((media.width, media.height))
        item.content = tuple(contents) if hashing else None
        item.media = Media(source.kind, *sizes[0], times, rate, sizes)

    async def _recognise(self, item: Item, kind: str, where: str, hashing: bool) -> tuple[Hashable, Media]:
        """The digest and the header of the item's last file. One that cannot change is read only once."""
        file = item.files[-1]
        known: tuple[Hashable, Media] | None = item.cache.get("file", kind, file.serial)
        if known:
            return known
        media = await self._header(file, kind, where)
        content = await self._digest(file) if hashing else None
        if hashing and file.serial is not None:
            item.cache.put("file", kind, file.serial, value=(content, media), size=100 * len(media.times))
        return content, media

    async def _digest(self, file: Opened) -> Hashable:
        if id(file) not in self._digests:
            if file.pixels is None:
                self._digests[id(file)] = Digested(await self.host.digest(file.ref))
            else:
                kind = "uint8 planes" if file.planes else "uint8"
                self._digests[id(file)] = DigestedArray(kind, file.pixels.shape, await self.host.digest(file.pixels))
        return self._digests[id(file)]

    async def _header(self, file: Opened, kind: str, where: str) -> Media:
        """Read before the digest, so that an oversized picture is refused without being hashed."""
        if kind == "image":
            header = await file.header()
            media = Media(kind, header["width"], header["height"])
            if (found := await file.container()) and "crop" in found:  # what is cropped away is decoded too
                self._uncropped += (stored := found["width"] * found["height"])
                self.limits.check("image_pixels", stored, f"{where} holds {found['width']}×{found['height']} pixels")
                self.limits.check("request_pixels", self._uncropped, f"the files hold {self._uncropped:,} pixels")
        else:
            video = await file.video(where)
            media = Media(kind, video.width, video.height, video.times, frame_rate(video.times))
        size = f"{where} is {media.width}×{media.height} pixels"
        self.limits.check("image_pixels", media.width * media.height, size)
        self.limits.check("image_side", max(media.width, media.height), size)
        return media

    def _checked_embeds(self, source: Source) -> Array:
        value = source.value
        if not is_embedding(value) or len(value.shape) != 2 or self.hidden_size not in (None, value.shape[1]):
            found = f"shape {tuple(value.shape)} and type {value.dtype}" if hasattr(value, "dtype") else "no array"
            expected = f"floats of shape (tokens, {self.hidden_size or 'hidden size'})"
            raise InputError("invalid_embeddings", f"{source.where}: embeddings must be {expected}; this has {found}")
        return np.array(value, np.float32, order="C")


def _check_units(items: Sequence[Item]) -> None:
    """A request's tiles or patches go into one tensor, so a part's own settings may not give it others."""
    drawn = [item for item in items if item.embeds is None and item.plan.sheets]
    if (own := next((item for item in drawn if item.settings), None)) is None:
        return
    for other in drawn:
        if other.plan.sheets[0].unit_size != own.plan.sheets[0].unit_size:
            pair = f"{own.source.where} and {other.source.where}"
            raise InputError("invalid_option", f"the settings of {pair} give tiles of different sizes")


def _frames(value: Any) -> Sequence[Any] | None:
    if isinstance(value, np.ndarray) and value.ndim == 4:
        return list(value)
    return value if isinstance(value, list | tuple) else None


def _timing(source: Source, count: int) -> tuple[Sequence[float], float]:
    """When each listed frame is shown, and the frames' rate."""
    rate, times = source.extras.get("fps"), source.extras.get("times")
    if not count:
        raise InputError("invalid_source", f"{source.where} has no frames")
    if times is None:
        if rate is None and source.kind == "video":
            raise InputError("invalid_source", f"{source.where} is a list of frames, and needs `fps` or `times`")
        return [number / (rate or 1.0) for number in range(count)], rate or 1.0
    if len(times) != count or any(np.diff(times) <= 0):
        raise InputError("invalid_source", f"{source.where}.times must rise, with one time for each of {count} frames")
    return times, rate or ((count - 1) / (times[-1] - times[0]) if count > 1 else 1.0)
