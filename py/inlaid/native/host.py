"""The core's `Host`, for CPython."""

import time
from collections.abc import Mapping, Sequence
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

import numpy as np

from inlaid.core.host.files import Answer, File, ModelFile, Store, Version
from inlaid.core.host.pictures import Container, Decoded
from inlaid.core.host.tokenizers import Tiktoken, Vocabulary
from inlaid.core.host.values import Array, Tensor
from inlaid.native import folders, sources
from inlaid.native.folders import Repository, Source
from inlaid.native.graphs import Graphs
from inlaid.native.sources import Encoded, Pillow
from inlaid.native.tasks import Tasks
from inlaid.native.tokenizer import Tokenizer
from inlaid.native.video import Videos


class NativeHost(Graphs, Tasks, Videos):
    async def open(self, source: object, max_bytes: int, seconds: float) -> File:
        return sources.open_source(source, max_bytes)

    async def fetch(self, url: str, max_bytes: int, seconds: float, follow: bool) -> File | str:
        return sources.download(url, max_bytes, seconds, follow)

    async def digest(self, content: Encoded | Pillow | Tensor) -> str:
        if isinstance(content, Encoded | Pillow):
            return content.digest()
        return sha256(np.asarray(content).data).hexdigest()

    async def read_bytes(self, file: Encoded, start: int, count: int) -> bytes:
        return file.data[start : start + count]

    async def describe_store(self, store: Source) -> Store:
        return store.describe()

    async def ask_files(
        self, store: Repository, commit: str | None, names: Sequence[str], seconds: float
    ) -> list[Answer]:
        return store.ask(commit, names, seconds)

    async def download_files(
        self, store: Repository, commit: str | None, files: Sequence[tuple[str, str, str, int]], seconds: float
    ) -> list[Answer]:
        return store.download(commit, [name for name, *_ in files])

    async def abandon_downloads(self, store: Repository) -> None:
        """huggingface_hub clears up after itself."""

    async def kept_files(self, store: Source, keys: Sequence[str]) -> list[ModelFile | None]:
        return [folders.kept_file(store, key) for key in keys]

    async def flush_files(self) -> None:
        """huggingface_hub downloads into its cache."""

    async def drop_files(self, store: Repository, keys: Sequence[str]) -> None:
        for key in keys:
            store.drop(key)

    async def inherited_version(self, store: Repository) -> Version | None:
        return store.inherited()

    async def mark_current(self, store: Repository, commit: str) -> None:
        store.mark_current(commit)

    async def read_note(self, name: str) -> str | None:
        return folders.read_note(name)

    async def swap_note(self, name: str, old: str | None, new: str) -> bool:
        return folders.swap_note(name, old, new)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def digest_file(self, file: Path) -> str:
        with file.open("rb") as opened:
            return file_digest(opened, "sha256").hexdigest()

    async def read_file(self, file: Path, count: int) -> bytes:
        with file.open("rb") as opened:
            return opened.read(count)

    async def decode_ahead(self, file: Encoded, container: Container) -> None:
        file.decode_ahead(container)

    async def decode(self, file: Encoded | Pillow, container: Container | None) -> Decoded:
        if isinstance(file, Pillow):
            return file.decode()
        assert container
        return file.decode(container)

    async def open_tokenizer(
        self, file: Path | None, overrides: Mapping[str, Any], tiktoken: Tiktoken | None
    ) -> Vocabulary:
        ref = Tokenizer(file.read_bytes() if file else b'{"version": "1.0"}', overrides, tiktoken)
        return {"ref": ref, "size": ref.size, "added": ref.added, "prefix": ref.prefix, "suffix": ref.suffix}

    async def reserve(self, tokenizer: Tokenizer, ids: Sequence[int]) -> None:
        tokenizer.reserve(ids)

    async def encode(self, tokenizer: Tokenizer, texts: Sequence[str], opening: bool) -> list[Array]:
        return [np.array(ids, np.int32) for ids in tokenizer.encode(texts, opening)]

    async def decode_ids(self, tokenizer: Tokenizer, ids: Sequence[int]) -> str:
        return tokenizer.decode(ids)

    async def token_names(self, tokenizer: Tokenizer, ids: Sequence[int] | None) -> list[str]:
        return tokenizer.token_names(range(tokenizer.size) if ids is None else ids)

    async def token_ids(self, tokenizer: Tokenizer, tokens: Sequence[str]) -> list[int | None]:
        return tokenizer.token_ids(tokens)
