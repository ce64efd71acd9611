"""The version of a model that a hub or a static host has now, behind the download cache."""

import time
from collections.abc import Mapping, Sequence
from hashlib import sha256

from inlaid.core.host.files import Answer, Entry, ModelFile
from inlaid.core.storage.client import NOT_FOUND, Client
from inlaid.core.storage.history import History
from inlaid.core.storage.snapshot import MANIFEST, WEIGHTS, Location, Snapshot, is_page
from inlaid.errors import InlaidError

_NO_SUCH_FILE = "no-such-file.json"


class Remote(Snapshot):
    def __init__(self, location: Location, client: Client, history: History) -> None:
        super().__init__(location)
        self._client, self._history, self._store = client, history, location.store
        self._files: dict[str, Entry | None] = {}
        self._downloaded: set[str] = set()
        self._pages: set[str] = set()  # absent files for which the server sent its index page
        self._when_absent: Answer | None = None
        self._doubts_commit = False
        self._stale: str | None = None  # a file whose copy in the cache was bad

    async def open(self) -> None:
        if self._store["kind"] != "hub":
            return
        # A repository may hold a processor alone, and a mirror's 404 names no commit.
        for name in ("config.json", "tokenizer_config.json"):
            (answer,) = await self._client.ask(None, [name])
            if commit := answer.get("commit"):
                self.commit, self._files = commit, self._history.files_at(commit)
                self._files.setdefault(name, await self._entry(name, answer))
            if commit or answer["status"] != 404:
                break
        if self._store["shared"] and not self.commit:
            raise self.error("model_not_found", f"{NOT_FOUND} (the server names no commit for it)")

    async def sizes(self, names: Sequence[str]) -> list[int | None]:
        await self._learn(names)
        return [entry["size"] if entry else None for entry in map(self._files.get, names)]

    async def get(self, names: Sequence[str]) -> list[ModelFile | None]:
        await self._learn(names)
        # A graph finds its external data beside it, so they are kept and replaced together.
        groups: dict[str, dict[str, Entry]] = {}
        for name in names:
            if entry := self._files[name]:
                groups.setdefault(name.partition(".onnx")[0].removesuffix(".direct"), {})[name] = entry
        files: dict[str, ModelFile] = {}
        wanted: dict[str, tuple[str, str]] = {}
        for group in groups.values():
            if kept := await self._kept(group):
                files |= kept
            else:
                place = self._place(group)
                wanted |= {name: (f"{place}/{name}", entry["tag"]) for name, entry in group.items()}
        if wanted:
            await self._history.expect(key for key, _ in wanted.values())
            for name, file in (await self._download(wanted)).items():
                files[name] = file
                await self._record(name, *wanted[name], file)
        if self.settled and files:
            if not all(map(self._digest, files)):
                await self.confirm()
            await self._history.add(self.commit, self._files)
        return [files.get(name) for name in names]

    async def forget(self, name: str) -> None:
        if (entry := self._files.get(name)) and "key" in entry:
            await self.host.drop_files(self.ref, [entry["key"]])
            if name not in self._downloaded:
                self._stale = name

    async def confirm(self) -> None:
        if self._stale:
            raise self.location.changed(self._stale)
        if self.commit:
            # A mirror that has lost the commit says of every file that it is not there.
            if self._doubts_commit and (known := next((name for name, e in self._files.items() if e), None)):
                if (await self._client.ask(self.commit, [known]))[0]["status"] == 404:
                    raise self.location.changed(known)
                self._doubts_commit = False
            return
        if any(self._files.items() <= version["files"].items() for version in self._history.versions):
            return
        for name, now in (await self._ask(list(self._files))).items():
            if not await self._is_unchanged(name, self._files[name], now):
                raise self.location.changed(name)

    async def settle(self) -> None:
        await super().settle()
        await self._history.add(self.commit, self._files)

    def missing(self, name: str, remark: str = "") -> InlaidError:
        if name in self._pages:
            return self.error("model_file_html", f"{name} is an HTML page, not the file: check the address")
        return super().missing(name, remark)

    async def _learn(self, names: Sequence[str]) -> None:
        self._files |= await self._ask([name for name in dict.fromkeys(names) if name not in self._files])

    async def _ask(self, names: Sequence[str]) -> dict[str, Entry | None]:
        # A bucket that may not be listed says 403 of a file that it lacks. Only a manifest makes that sure.
        lenient = self._store["kind"] == "site" and bool(self.listed)
        answers = dict(zip(names, await self._client.ask(self.commit, names, lenient), strict=True))
        if refused := [name for name, answer in answers.items() if answer["status"] == 403]:
            bucket = (await self._answer_when_absent())["status"] == 403
            unlisted = bucket and not any(name in self.listed for name in refused)
            # The refusal may be a passing one, of a file that someone added or of every file.
            await self._client.ask(None, [MANIFEST] if unlisted else [])
            answers |= zip(refused, await self._client.ask(None, refused, unlisted), strict=True)
        return {name: await self._entry(name, answer) for name, answer in answers.items()}

    async def _entry(self, name: str, answer: Answer) -> Entry | None:
        if answer["status"] in (403, 404):
            self._doubts_commit |= not answer.get("commit")
            return None
        if answer.get("page") and await self._is_index_page(name):
            self._pages.add(name)
            return None
        return {"tag": answer["tag"], "size": answer["size"]}

    async def _answer_when_absent(self) -> Answer:
        if not self._when_absent:
            (self._when_absent,) = await self._client.ask(self.commit, [_NO_SUCH_FILE], forbidden=True)
        return self._when_absent

    async def _is_index_page(self, name: str) -> bool:
        """A single-page host answers for any missing file with its index page. It may call a real file HTML too."""
        absent = await self._answer_when_absent()
        if absent["status"] >= 300 or not absent.get("page"):
            return False
        if name.startswith(WEIGHTS):
            return name not in self.listed
        return name in self._pages or is_page((await self._peek(name))[0])

    async def _kept(self, group: Mapping[str, Entry]) -> dict[str, ModelFile] | None:
        """The cache's copies of these files, from this version or from any other in which all of them are the same."""
        others = [] if self._store["shared"] else [version["files"] for version in self._history.everything]
        for table in (self._files, *others):
            same = {
                name: old
                for name, entry in group.items()
                if (old := table.get(name)) and "key" in old and (old is entry or self._is_same(name, old, entry))
            }
            if len(same) < len(group):
                continue
            files = await self.host.kept_files(self.ref, [entry["key"] for entry in same.values()])
            if all(files):
                self._files |= same
                return dict(zip(same, filter(None, files), strict=True))
        return None

    def _is_same(self, name: str, old: Entry, new: Entry) -> bool:
        if (digest := self._digest(name)) and "sha256" in old:
            return old["sha256"] == digest
        return bool(new["tag"]) and old["tag"] == new["tag"]

    def _digest(self, name: str) -> str | None:
        return self.listed.get(name, {}).get("sha256") if name.startswith(WEIGHTS) else None

    def _place(self, group: Mapping[str, Entry]) -> str:
        """A folder in the cache that no other content of these files would have."""
        if self.commit and self._store["shared"]:
            return self.commit
        marks = [(name, self._digest(name) or e["tag"] or self.commit or time.time()) for name, e in group.items()]
        return sha256(repr(sorted(marks)).encode()).hexdigest()[:24]

    async def _download(self, wanted: Mapping[str, tuple[str, str]]) -> dict[str, ModelFile]:
        known = {name: entry["size"] for name, entry in self._files.items() if entry}
        sized = {name: (*own, known.get(name) or 0) for name, own in wanted.items()}
        answers = dict(zip(wanted, await self._client.download(self.commit, sized), strict=True))
        for name, answer in answers.items():
            if answer["status"] == 404:
                raise self.location.changed(name)
        return {name: answer["file"] for name, answer in answers.items()}

    async def _record(self, name: str, key: str, tag: str, file: ModelFile) -> None:
        entry: Entry = {"tag": tag, "size": file["size"], "key": key}
        if digest := self._digest(name):
            entry["sha256"] = digest
        elif not (self.commit or name.startswith(WEIGHTS)):
            entry["sha256"] = await self.host.digest_file(file["ref"])
        self._files[name] = entry
        self._downloaded.add(name)

    async def _is_unchanged(self, name: str, before: Entry | None, now: Entry | None) -> bool:
        if not (before and now):
            return before is now
        if self._digest(name) or (now["tag"] and now["tag"] == before["tag"]):
            return True
        # Some servers give no tags, and the servers behind one address may each give their own.
        if "sha256" in before and not name.startswith(WEIGHTS):
            return (await self._peek(name))[1] == before["sha256"]
        return "key" not in before or now["tag"] == before["tag"]

    async def _peek(self, name: str) -> tuple[bytes, str]:
        """The start and the digest of a small file as the server has it now."""
        key = f"{time.time()}-{id(self)}/{name}"
        file = (await self._download({name: (key, "")}))[name]
        try:
            return await self.host.read_file(file["ref"], 128), await self.host.digest_file(file["ref"])
        finally:
            await self.host.drop_files(self.ref, [key])
