"""A model folder's files, in any of the layouts that transformers has written over the years."""

import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Self, TypeVar

from inlaid.core.host import Host
from inlaid.core.host.files import File
from inlaid.core.host.values import HostFailure, Ref
from inlaid.errors import InlaidError

FORMAT = 1  # the layout that `inlaid export` writes
FORMATS = (1, 2)  # the layouts of exported folders that this release reads
MANIFEST = "inlaid.json"
LFS_POINTER = b"version https://git-lfs"  # how one starts

_CONFIGS = (
    MANIFEST,
    "config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.json",
)
_FAILURES = {
    "missing": ("model_not_found", "there is no such model, revision or folder"),
    "denied": (
        "model_denied",
        "access was refused. The model is gated or private, or does not exist: "
        "accept its terms on the hub and pass `token` or set HF_TOKEN",
    ),
    "offline": ("model_offline", "it is not in the cache, and could not be fetched"),
    "broken": ("download_failed", "the download broke off, and nothing of it was kept. Try again"),
    "timeout": ("download_failed", "the download stalled, and nothing of it was kept. Try again"),
}
_T = TypeVar("_T")


class Folder:
    """`config`, `image`, `video`, `processor`, `tokenizer` and `generation` are the parsed settings, or empty."""

    def __init__(self, host: Host, ref: Ref, name: str) -> None:
        self.host, self.ref, self.name = host, ref, name
        self.manifest: dict[str, Any] = {}
        self._pages_mean_missing: bool | None = None

    @classmethod
    async def open(cls, host: Host, ref: Ref, name: str, use: Callable[[Self], Awaitable[_T]]) -> _T:
        """What `use` makes of one whole version of a model. It runs again if the first that it got was not whole."""
        return await use(await cls(host, ref, name).load())

    async def load(self) -> Self:
        *files, jinja = await self.files([*_CONFIGS, "chat_template.jinja"])
        found = [await self._json(name, file) for name, file in zip(_CONFIGS, files, strict=True)]
        self.manifest, self.config, image, self.processor, video, tokenizer, special, self.generation, legacy = found
        if not (self.config or image or self.processor):
            await self.require(["config.json"])
        if self.manifest.get("format", 1) not in FORMATS:
            raise self.error("model_format", f"it was exported in format {self.manifest['format']}: upgrade Inlaid")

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
        return InlaidError(code, f"cannot load {self.name}: {problem}")

    async def has(self, names: Sequence[str]) -> list[bool]:
        if self.manifest:
            return [name in self.manifest["files"] for name in names]
        try:
            return await self.host.has_files(self.ref, names)
        except HostFailure as failure:
            raise self.explain(failure) from None

    async def files(self, names: Sequence[str]) -> list[File | None]:
        """Each file, or None where the folder has none."""
        files = await self._get(names)
        for index, (name, file) in enumerate(zip(names, files, strict=True)):
            if file and (problem := await self._problem(name, file)):
                if problem.code != "model_file_html" or not await self._answers_with_pages():
                    raise problem
                files[index] = None
        return files

    async def require(self, names: Sequence[str]) -> list[File]:
        files = []
        for name, file in zip(names, await self._get(names), strict=True):
            if not file:
                raise self.error("model_file_missing", f"it has no {name}")
            if problem := await self._problem(name, file):
                raise problem
            files.append(file)
        return files

    async def text(self, name: str, file: File) -> str:
        try:
            return (await self.host.read_file(file["ref"], file["size"])).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise await self.damaged(name, "it is not UTF-8 text") from None

    async def read_json(self, name: str) -> dict[str, Any]:
        """A further file of settings, or nothing if the folder has none."""
        return await self._json(name, (await self.files([name]))[0])

    async def damaged(self, name: str, detail: str) -> InlaidError:
        await self.host.forget(self.ref, name)
        return self.error("model_file_damaged", f"{name} is damaged: {detail}")

    def explain(self, failure: HostFailure) -> InlaidError:
        code, problem = _FAILURES.get(failure.kind, ("download_failed", "its files could not be read"))
        return self.error(code, problem + (f" ({failure.detail})" if failure.detail else ""))

    async def _get(self, names: Sequence[str]) -> list[File | None]:
        try:
            return await self.host.model_files(self.ref, names)
        except HostFailure as failure:
            raise self.explain(failure) from None

    async def _json(self, name: str, file: File | None) -> dict[str, Any]:
        try:
            value = json.loads(await self.text(name, file)) if file else {}
        except json.JSONDecodeError as error:
            raise await self.damaged(name, f"it is not JSON at line {error.lineno}") from None
        if not isinstance(value, dict):
            raise await self.damaged(name, "it does not hold a JSON object")
        return value

    async def _problem(self, name: str, file: File) -> InlaidError | None:
        """What is wrong with a file that stands in for the real one. Such a file is never left in a cache."""
        head = (await self.host.read_file(file["ref"], 128)).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
        # Only weights are held to the manifest, because people edit the settings of an exported folder.
        expected = self.manifest.get("files", {}).get(name, {}).get("size") if name.startswith("onnx/") else None
        if head.startswith(LFS_POINTER):
            problem = self.error("model_file_lfs", f"{name} is a Git LFS pointer, not the file: run `git lfs pull`")
        elif head.startswith((b"<!doctype html", b"<html")):
            problem = self.error("model_file_html", f"{name} is an HTML page, not the file: check the address")
        elif expected not in (None, file["size"]):
            problem = self.error("model_file_damaged", f"{name} has {file['size']:,} bytes in place of {expected:,}")
        else:
            return None
        await self.host.forget(self.ref, name)
        return problem

    async def _answers_with_pages(self) -> bool:
        """Whether the server answers for any missing file with its index page, as single-page hosts do."""
        if self._pages_mean_missing is None:
            self._pages_mean_missing = bool((await self._get(["no-such-file.json"]))[0])
            await self.host.forget(self.ref, "no-such-file.json")
        return self._pages_mean_missing
