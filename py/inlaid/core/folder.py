"""A model folder's files, in any of the layouts that transformers has written over the years."""

import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Self, TypeVar

from inlaid.core.host import Host
from inlaid.core.host.files import File, ModelFile
from inlaid.core.host.values import Ref
from inlaid.core.storage import load_whole
from inlaid.core.storage.digests import Digests
from inlaid.core.storage.snapshot import MANIFEST as MANIFEST
from inlaid.core.storage.snapshot import WEIGHTS, Snapshot, is_page
from inlaid.errors import InlaidError

FORMATS = (1, 2)  # the layouts of exported folders that this release reads
LFS_POINTER = b"version https://git-lfs"  # how one starts

_CONFIGS = (
    "config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.json",
)
_T = TypeVar("_T")


class Folder:
    """`config`, `image`, `video`, `processor`, `tokenizer` and `generation` are the parsed settings, or empty."""

    snapshot: Snapshot

    def __init__(self, host: Host, ref: Ref, name: str) -> None:
        self.host, self.ref, self.name = host, ref, name
        self.manifest: dict[str, Any] = {}
        self._digests = Digests(host)

    @classmethod
    async def open(cls, host: Host, ref: Ref, name: str, use: Callable[[Self], Awaitable[_T]]) -> _T:
        """What `use` makes of one whole version of a model. It runs again if the first that it got was not whole."""

        async def use_snapshot(snapshot: Snapshot) -> _T:
            return await use(await cls(host, ref, name)._read(snapshot))

        return await load_whole(host, ref, name, use_snapshot)

    async def _read(self, snapshot: Snapshot) -> Self:
        self.snapshot = snapshot
        if (await self.has([MANIFEST]))[0]:
            await self._read_manifest()
        *files, jinja = await self.files([*_CONFIGS, "chat_template.jinja"])
        found = [await self._json(name, file) for name, file in zip(_CONFIGS, files, strict=True)]
        self.config, image, self.processor, video, tokenizer, special, self.generation, legacy = found
        if not (self.config or image or self.processor):
            await self.require(["config.json"])

        self.image: dict[str, Any] = self.processor.get("image_processor") or image
        self.video: dict[str, Any] = self.processor.get("video_processor") or video
        self.tokenizer = special | {name: value for name, value in tokenizer.items() if value is not None}
        stored = (legacy or self.processor).get("chat_template") or tokenizer.get("chat_template") or {}
        if isinstance(stored, list):
            stored = {entry["name"]: entry["template"] for entry in stored}
        self.templates: dict[str, str] = {"default": stored} if isinstance(stored, str) else dict(stored)
        if jinja:
            self.templates["default"] = await self.text("chat_template.jinja", jinja)
        return self

    @property
    def model_type(self) -> str | None:
        return self.config.get("model_type")

    @property
    def text_config(self) -> dict[str, Any]:
        """The language model's settings, which a config keeps at its top or in a section of their own."""
        return self.config | (self.config.get("text_config") or self.config.get("language_config") or {})

    @property
    def processor_class(self) -> str | None:
        return (self.tokenizer | self.image | self.processor).get("processor_class")

    def error(self, code: str, problem: str) -> InlaidError:
        return self.snapshot.error(code, problem)

    async def has(self, names: Sequence[str]) -> list[bool]:
        return [size is not None for size in await self.sizes(names)]

    async def sizes(self, names: Sequence[str]) -> list[int | None]:
        """Each file's bytes, without a download: None where the folder has none, and 0 where its server won't say."""
        if self.manifest:
            return [self.manifest["files"].get(name, {}).get("size") for name in names]
        return await self.snapshot.sizes(names)

    async def files(self, names: Sequence[str]) -> list[File | None]:
        """Each file, or None where the folder has none."""
        files = await self.snapshot.get(names)
        for name, file in zip(names, files, strict=True):
            if file:
                await self._check(name, file)
            elif name in self.snapshot.listed:
                raise self.snapshot.missing(name, f", which its {MANIFEST} lists")
        return list(files)

    async def require(self, names: Sequence[str]) -> list[File]:
        files = await self.files(names)
        if None in files:
            raise self.snapshot.missing(names[files.index(None)])
        return list(filter(None, files))

    async def text(self, name: str, file: File) -> str:
        try:
            return (await self.host.read_file(file["ref"], file["size"])).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise await self.damaged(name, "it is not UTF-8 text") from None

    async def read_json(self, name: str) -> dict[str, Any]:
        """A further file of settings, or nothing if the folder has none."""
        return await self._json(name, (await self.files([name]))[0])

    async def damaged(self, name: str, detail: str) -> InlaidError:
        await self.snapshot.forget(name)
        return self.error("model_file_damaged", f"{name} is damaged: {detail}")

    async def _read_manifest(self) -> None:
        manifest = await self._json(MANIFEST, (await self.require([MANIFEST]))[0])
        if manifest.get("format", 1) not in FORMATS:
            raise self.error("model_format", f"it was exported in format {manifest['format']}: upgrade Inlaid")
        listed = manifest.get("files")
        if not isinstance(listed, dict) or not all(isinstance(entry, dict) for entry in listed.values()):
            raise await self.damaged(MANIFEST, "it does not list the folder's files")
        self.manifest, self.snapshot.listed = manifest, listed

    async def _json(self, name: str, file: File | None) -> dict[str, Any]:
        try:
            value = json.loads(await self.text(name, file)) if file else {}
        except json.JSONDecodeError as error:
            raise await self.damaged(name, f"it is not JSON at line {error.lineno}") from None
        if not isinstance(value, dict):
            raise await self.damaged(name, "it does not hold a JSON object")
        return value

    async def _check(self, name: str, file: ModelFile) -> None:
        """Refuse a file that stands in for the real one. Such a file is never left in a cache."""
        head = await self.host.read_file(file["ref"], 128)
        # Only weights are held to the manifest, because people edit the settings of an exported folder.
        expected = self.snapshot.listed.get(name, {}) if name.startswith(WEIGHTS) else {}
        if head.startswith(LFS_POINTER):
            code, problem = "model_file_lfs", "is a Git LFS pointer, not the file: run `git lfs pull`"
        elif is_page(head):
            code, problem = "model_file_html", "is an HTML page, not the file: check the address"
        elif expected.get("size") not in (None, file["size"]):
            code, problem = "model_file_damaged", f"has {file['size']:,} bytes in place of {expected['size']:,}"
        elif "sha256" in expected and not await self._digests.matches(file, expected["sha256"]):
            code, problem = "model_file_damaged", f"is damaged: its SHA-256 is not the one in {MANIFEST}"
        else:
            return
        # A copy that matched an earlier manifest stays. It is part of that version, and the server is between two.
        if not await self._digests.is_sound(file):
            await self.snapshot.forget(name)
        raise self.error(code, f"{name} {problem}")
