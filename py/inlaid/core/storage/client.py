"""Requests for a model's files, and which answers are worth asking for again."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any

from inlaid.core.host.files import Answer
from inlaid.core.storage.snapshot import MANIFEST, Location, Unavailable
from inlaid.core.validation import Positive, Settings, Whole, conform, refuse_unknown
from inlaid.errors import InlaidError

NOT_FOUND = "there is no such model, revision or folder"
_DENIED = {
    "hub": "The model is gated or private, or does not exist: accept its terms on the hub and pass `token` or set "
    "HF_TOKEN",
    "site": "A bucket that may not be listed says that of files that it lacks too. Let it be listed, so that it "
    "answers 404, or serve the folder that `inlaid export` writes",
}
_LONGEST_WAIT = 30.0  # seconds between two tries, whatever the server asks for


class Network(Settings):
    """The option `network`."""

    timeout: Positive = 10.0  # seconds of silence
    retries: Whole = 4
    backoff: Annotated[float, 0, _LONGEST_WAIT] = 0.5  # seconds before the first retry, and twice as many each time


def _is_transient(answer: Answer) -> bool:
    status = answer.get("status", 0)
    return answer.get("failure") in ("timeout", "broken") or status in (408, 425, 429) or status >= 500


class Client:
    """Every answer that it gives is a success or a 404, or a 403 where the caller has allowed for one."""

    def __init__(self, location: Location) -> None:
        self._location, self._host, self._ref = location, location.host, location.ref
        given = conform(location.store["network"] or {}, Mapping[str, Any], "network")
        refuse_unknown(given, Network.names(), "setting of network:")
        self._network = Network().updated(given, "network.")
        self._answered = False
        self._early: dict[str, Answer] = {}  # an answer that need not be asked for again

    async def is_reachable(self) -> bool:
        """A short try, for when the cache may do instead."""
        first = "config.json" if self._location.store["kind"] == "hub" else MANIFEST  # what a load begins with
        timeout = min(self._network.timeout, Network.timeout)
        for wait in (0, self._network.backoff)[: 1 + self._network.retries]:
            await self._host.sleep(wait)
            (answer,) = await self._host.ask_files(self._ref, None, [first], timeout)
            if not _is_transient(answer):
                self._early[first] = answer
                return True
        return False

    async def ask(self, commit: str | None, names: Sequence[str], forbidden: bool = False) -> list[Answer]:
        """With `forbidden`, a 403 is an answer."""

        async def request(pending: list[str]) -> list[Answer]:
            early, self._early = self._early, {}
            if list(early) == pending:
                return list(early.values())
            return await self._host.ask_files(self._ref, commit, pending, self._network.timeout)

        return await self._persist(request, commit, names, forbidden)

    async def download(self, commit: str | None, files: Mapping[str, tuple[str, str, int]]) -> list[Answer]:
        """`files` has each name's key, tag and size."""

        async def request(pending: list[str]) -> list[Answer]:
            wanted = [(name, *files[name]) for name in pending]
            return await self._host.download_files(self._ref, commit, wanted, self._network.timeout)

        try:
            return await self._persist(request, commit, list(files), forbidden=False)
        finally:
            await self._host.abandon_downloads(self._ref)

    async def _persist(
        self,
        request: Callable[[list[str]], Awaitable[list[Answer]]],
        commit: str | None,
        names: Sequence[str],
        forbidden: bool,
    ) -> list[Answer]:
        answers: dict[str, Answer] = {}
        failures, received = dict.fromkeys(names, 0), dict.fromkeys(names, 0)
        while pending := [name for name in failures if name not in answers]:
            waits = []
            for name, answer in zip(pending, await request(pending), strict=True):
                status = answer.get("status", 0)
                if commit and (answer.get("commit") not in (None, commit) or answer.get("error") == "RevisionNotFound"):
                    raise self._location.changed(name)
                if answer.get("error") in ("RepoNotFound", "RevisionNotFound") and status == 404:
                    raise self._location.error("model_not_found", f"{NOT_FOUND} (HTTP 404)", status=status)
                if 200 <= status < 300 or status == 404 or (status == 403 and forbidden):
                    answers[name], self._answered = answer, True
                    continue
                if answer.get("received", 0) > received[name]:  # a download that gets further each time is not failing
                    failures[name], received[name] = 0, answer["received"]
                # Rate limiters and lapsed links say 403 too. The hub's own refusals have an error code.
                hopeful = _is_transient(answer) or (status == 403 and not answer.get("error"))
                if not hopeful or answer.get("retried") or failures[name] >= self._network.retries:
                    raise self._explain(name, answer)
                asked = answer.get("retry_after") or ""
                waits += [self._network.backoff * 2 ** min(failures[name], 16), int(asked) if asked.isdecimal() else 0]
                failures[name] += 1
            if waits:
                await self._host.sleep(min(max(waits), _LONGEST_WAIT))
        return [answers[name] for name in names]

    def _explain(self, name: str, answer: Answer) -> InlaidError:
        error, status, detail = self._location.error, answer.get("status"), answer.get("detail")
        if answer.get("failure") == "disk":
            problem = f"{name} could not be saved, because the download cache's disk is full or not writable ({detail})"
            return error("download_failed", problem, file=name)
        if status in (401, 403):
            advice = _DENIED[self._location.store["kind"]]
            return error("model_denied", f"access to {name} was refused (HTTP {status}). {advice}", status=status)
        if status:
            cause = f"the server answered HTTP {status}"
        elif answer["failure"] == "timeout":
            cause = "the request timed out"
        else:
            cause = f"the connection failed or broke off: {detail}"
        if not self._answered:
            problem = f"it is not whole in the cache, and could not be fetched ({cause})"
            return error("model_offline", problem, Unavailable, status=status)
        problem = f"{name} could not be fetched ({cause}). Try again: the files that are whole have been kept"
        return error("download_failed", problem, Unavailable, file=name, status=status)
