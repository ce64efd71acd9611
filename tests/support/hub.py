"""A stand-in for the hub and for a static host, on loopback, that fails when a test tells it to."""

import itertools
import socket
import threading
import time
from collections import Counter
from hashlib import sha1
from types import SimpleNamespace
from typing import NamedTuple

from support.site import Site

CORS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Headers": "authorization",
    "Access-Control-Expose-Headers": "*",
}
PAGE = b"\n<!DOCTYPE html><html><title>Sign in</title>"
_names = itertools.count()


class Request(NamedTuple):
    method: str
    file: str  # "storage:" comes before the name of a large file at the end of its redirect
    nth: int  # how many like it came before


def commit_of(folder):
    return sha1(b"".join(path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file())).hexdigest()


class Hub(Site):
    """A model is at /OWNER/NAME/resolve/REVISION/, with its large files behind a redirect, and at /static/OWNER/NAME/.

    `fault` is a function of a `Request`. It gives None, a status, bytes to send in the file's place, "stall", "cut",
    or a function to call before the request is answered.
    """

    def __init__(self):
        super().__init__(CORS)
        self.storage = Site(CORS | {"Access-Control-Allow-Headers": "*"})
        self.routes["/"], self.storage.routes["/"] = self._resolve, self._store
        self.branches, self.commits = {}, {}
        self._lock = threading.Lock()
        self.reset()

    def reset(self):
        self.fault, self.seen, self._counts = lambda request: None, [], Counter()
        self.token = None
        self.absent = 404  # what the static host says of a file that it lacks: a status, or bytes
        self.tags = lambda data: {"ETag": f'"{sha1(data).hexdigest()}"'}
        self.ranges, self.before_cut = True, lambda: None
        self.requests.clear()
        self.storage.requests.clear()

    def publish(self, folder, name=None, revision="main"):
        """The model's name. One that is not given is new, so that no cache has it."""
        name = name or f"someone/model-{next(_names)}"
        commit = self.branches[name, revision] = commit_of(folder)
        self.commits[commit] = folder
        return name

    def downloaded(self):
        return sorted(r.file.removeprefix("storage:") for r in self.seen if r.method == "GET" and self._has_body(r))

    def close(self):
        super().close()
        self.storage.close()

    def _has_body(self, request):
        return request._replace(file=f"storage:{request.file}") not in self.seen

    def _resolve(self, request):
        if request.command == "OPTIONS":
            return request.answer(204)
        if request.path.startswith("/static/"):
            _, _, owner, model, name = request.path.split("/", 4)
            return self._serve(request, name, lambda: self._static(f"{owner}/{model}", name))
        _, owner, model, _, revision, name = request.path.split("/", 5)
        return self._serve(request, name, lambda: self._hub(request, f"{owner}/{model}", revision, name))

    def _store(self, request):
        if request.command == "OPTIONS":
            return request.answer(204)
        _, commit, name = request.path.split("/", 2)
        data = (self.commits[commit] / name).read_bytes()
        return self._serve(request, f"storage:{name}", lambda: (200, data, self.tags(data)))

    def _static(self, model, name):
        folder = self.commits.get(self.branches.get((model, "main")))
        if folder and (folder / name).is_file():
            data = (folder / name).read_bytes()
            return 200, data, self.tags(data)
        if isinstance(self.absent, bytes):
            return 200, self.absent, {"Content-Type": "text/html"}
        return self.absent, b"", {}

    def _hub(self, request, model, revision, name):
        if not any(known == model for known, _ in self.branches):
            return 404, b"", {"X-Error-Code": "RepoNotFound"}
        if self.token and request.headers["authorization"] != f"Bearer {self.token}":
            return 401, b"", {"X-Error-Code": "GatedRepo"}
        if (commit := self.branches.get((model, revision), revision)) not in self.commits:
            return 404, b"", {"X-Error-Code": "RevisionNotFound"}
        path, headers = self.commits[commit] / name, {"X-Repo-Commit": commit}
        if not path.is_file():
            return 404, b"", headers | {"X-Error-Code": "EntryNotFound"}
        data = path.read_bytes()
        headers |= self.tags(data)
        if ".onnx" not in name and not name.endswith(".safetensors"):
            return 200, data, headers
        location = f"{self.storage.url}/{commit}/{name}".replace("127.0.0.1", "localhost")
        linked = {"Location": location, "X-Linked-ETag": headers["ETag"], "X-Linked-Size": str(len(data))}
        return 302, b"", headers | linked

    def _serve(self, request, name, respond):
        with self._lock:
            self.seen.append(this := Request(request.command, name, self._counts[request.command, name]))
            self._counts[request.command, name] += 1
            fault = self.fault(this)
            if callable(fault):
                fault()
        if isinstance(fault, int):
            return request.answer(fault)
        status, body, headers = respond()
        body = fault.ljust(len(body)) if isinstance(fault, bytes) else body
        if status == 200 and self.ranges and (wanted := request.headers["range"]):
            start = int(wanted.removeprefix("bytes=").removesuffix("-"))
            headers = headers | {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"}
            status, body = 206, body[start:]
        if fault not in ("stall", "cut"):
            return request.answer(status, body, headers)
        if body and request.command == "GET":
            request.answer(status, body[: len(body) // 2], headers, len(body))
        if fault == "stall":
            request.connection.recv(1)  # until the client hangs up
        else:
            self.before_cut()
        request.close_connection = True
        return request.connection.shutdown(socket.SHUT_RDWR)


def use_hub(monkeypatch, hub, home):
    """Point this process's huggingface_hub at `hub`, with an empty cache under `home` and no waits between retries."""
    from huggingface_hub import constants, file_download
    from huggingface_hub.utils import _http

    settings = {
        "ENDPOINT": hub.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_ASSETS_CACHE": str(home / "assets"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": constants.DEFAULT_ETAG_TIMEOUT,
        "HF_HUB_DOWNLOAD_TIMEOUT": constants.DEFAULT_DOWNLOAD_TIMEOUT,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    for module in (file_download, _http):
        monkeypatch.setattr(module, "time", SimpleNamespace(**vars(time) | {"sleep": lambda seconds: None}))
