"""Real servers on loopback ports, and ways to hold a request at a known point without counting on time."""

import base64
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families

from inlaid.server import Settings, create_app
from inlaid.server.command import listen
from inlaid.server.running import Server
from support import conversations
from support.site import Site

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
PATIENCE = 120  # seconds: only so that a broken test ends


def png(seed, size=(100, 70)):
    return conversations.png(*size, seed)


def data_url(data):
    return "data:image/png;base64," + base64.b64encode(data).decode()


def picture(source, **more):
    """An OpenAI part, from a URL or from the seed of a random picture."""
    url = source if isinstance(source, str) else data_url(png(source))
    return {"type": "image_url", "image_url": {"url": url}, **more}


def ask(*parts, text="What is this?"):
    return [{"role": "user", "content": [*parts, {"type": "text", "text": text}]}]


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


def events(response):
    """The data of each server-sent event."""
    assert response.headers["content-type"].startswith("text/event-stream")
    *blocks, rest = re.sub(r'(?m)^event: (.*)\n(?=data: {"type":"\1")', "", response.text).split("\n\n")
    assert not rest and all(block.startswith("data: ") for block in blocks)
    return [block[6:] if block == "data: [DONE]" else json.loads(block[6:]) for block in blocks]


def refusal(response):
    """The status and code of an error, which must have OpenAI's shape."""
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code", "details"} and error["message"]
    return response.status_code, error["code"]


class Client(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=PATIENCE, trust_env=False)
        self.url = url

    def chat(self, messages, headers=None, **fields):
        # Not httpx's own JSON, which cannot spell half a surrogate pair.
        body = json.dumps({"messages": messages, "max_tokens": 8, **fields})
        return self.post(CHAT, content=body, headers={"content-type": "application/json", **(headers or {})})

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def begin(self, body, framing=None, path=CHAT):
        """A bare connection that has sent a request, or the start of one."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        connection = socket.create_connection((self.base_url.host, self.base_url.port), PATIENCE)
        head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
        connection.sendall(f"{head}{framing or f'content-length: {len(body)}'}\r\n\r\n".encode() + body)
        return connection


def status_of(connection):
    with connection, connection.makefile("rb") as answer:
        return int(answer.readline().split()[1])


@contextmanager
def serving(model, **settings):
    """A server on a thread of this process, and a client for it."""
    server = Server(create_app(model, Settings(**settings)), drain_seconds=0)
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with Client(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def command_line(*arguments, module="inlaid"):
    return [sys.executable, "-m", module, "serve", *map(str, arguments)]


@contextmanager
def command(log, *arguments, module="inlaid", **environment):
    """`inlaid serve` as a process that writes to the file `log`, and a client for it."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("AIP_", "INLAID_API"))}
    with log.open("wb") as file:
        process = subprocess.Popen(
            command_line(*arguments, module=module), stdout=file, stderr=file, env=inherited | environment
        )

    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r" at (http://\S+)\n", log.read_text())

    try:
        until(address)
        with Client(address()[1]) as client:
            client.get("/ready").raise_for_status()
            yield process, client
    finally:
        process.kill()
        process.wait()


class Brake:
    """The real model, except that each request's thread stops after some tokens until it is released or cancelled.

    That thread asks its `cancel` event before every stage and every token, and that is where this holds it.
    """

    def __init__(self, model, after=0):
        self._model, self.after = model, after
        self.released = threading.Event()
        self.calls = []

    def __getattr__(self, name):
        return getattr(self._model, name)

    @property
    def held(self):
        return sum(call.checks > self.after for call in self.calls)

    def samples(self, messages, n, *, cancel, **options):
        self.calls.append(call := _Call(self, cancel))
        return list(map(_TokenByToken, self._model.samples(messages, n, cancel=call, **options)))


class _TokenByToken:
    """A stream that goes through its tokens even when only its reply is asked for."""

    def __init__(self, stream):
        self._stream, self.events, self.close = stream, stream.events, stream.close

    @property
    def reply(self):
        list(self._stream)
        return self._stream.reply


class _Call:
    def __init__(self, brake, cancel):
        self.brake, self.cancel, self.checks = brake, cancel, 0
        self.thread = threading.current_thread()

    def is_set(self):
        if threading.current_thread() is not self.thread:  # The scheduler serves everyone, so it is never held.
            return self.cancel.is_set()
        self.checks += 1
        if self.checks > self.brake.after:
            until(lambda: self.brake.released.is_set() or self.cancel.is_set())
        return self.cancel.is_set()


class MediaSite(Site):
    """`pages` maps a path to bytes, or to a URL to redirect to. Answers wait while `answering` is clear."""

    def __init__(self):
        super().__init__()
        self.pages, self.answering = {}, threading.Event()
        self.answering.set()
        self.routes["/"] = self._answer

    def _answer(self, request):
        self.answering.wait(PATIENCE)
        page = self.pages.get(request.path)
        if isinstance(page, str):
            return request.answer(302, headers={"Location": page})
        return request.answer(200, page) if page else request.answer(404)

    def close(self):
        self.answering.set()
        super().close()
