"""Many clients against `inlaid serve` on loopback, beside one direct `Model`. Exits with 1 if a check fails.

    python bench/load.py MODEL_FOLDER [--seconds 120] [--clients 32]

Four clients in five hold two-turn chats, each about a picture that the server has not seen under that salt. The fifth
sends bad input and hangs up by turns. Every answer must have the tokens that a direct call gave.
"""

import argparse
import asyncio
import io
import itertools
import json
import secrets
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from typing import NamedTuple

import httpx
import numpy as np
import psutil
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from inlaid import Model
from server.harness import CHAT, Client, ask, command, data_url, picture
from support.paths import PHOTOS

OPTIONS = {"max_image_tokens": 64}
NEW_TOKENS = 16
HEALTH_SECONDS = 0.1
MEMORY_GROWTH = 0.05  # from the third quarter of the run to the last, by when the caches are full


class Turn(NamedTuple):
    messages: list
    # By whether the first turn's KV cache was still there: with int8 weights that can change a word.
    tokens: dict[bool, list[int]]


class Timing(NamedTuple):
    seconds: float
    first_token: float | None
    tokens: int


def pictures():
    for path, angle in itertools.product(sorted(PHOTOS.glob("*.png")), (0, 90)):
        file = io.BytesIO()
        Image.open(path).convert("RGB").rotate(angle, expand=True).save(file, "JPEG")
        yield file.getvalue()


def run_directly(folder, dtype):
    """Each chat with its right answers, and how long its turns take with nothing else running."""
    model, chats, timings = Model.from_pretrained(folder, dtype=dtype), [], []

    def generate(messages, salt):
        return model.generate(messages, max_new_tokens=NEW_TOKENS, cache_salt=salt, **OPTIONS)

    for data in pictures():
        salt, messages, turns = secrets.token_hex(), ask(picture(data_url(data)), text="Describe this."), []
        for _ in range(2):
            cold = generate(messages, secrets.token_hex())
            began, reply = perf_counter(), generate(messages, salt)
            timings.append(Timing(perf_counter() - began, reply.timings["first_token"], len(reply.token_ids)))
            turns.append(Turn(messages, {False: cold.token_ids, True: reply.token_ids}))
            messages = [*messages, {"role": "assistant", "content": reply.text}, {"role": "user", "content": "Why?"}]
        chats.append(turns)
    return chats, timings


class Run:
    def __init__(self, http, chats, seconds):
        self.http, self.chats, self.deadline = http, chats, perf_counter() + seconds
        self.outcomes, self.failures, self.timings = Counter(), [], []

    def rounds(self, first):
        return itertools.takewhile(lambda _: perf_counter() < self.deadline, itertools.count(first))

    def note(self, outcome, good, detail):
        self.outcomes[outcome if good else "failed"] += 1
        if not good:
            self.failures.append(f"{outcome}: {detail}")

    async def chat(self, number):
        for count in self.rounds(number):
            salt = secrets.token_hex()
            for turn in self.chats[count % len(self.chats)]:
                while not await self.answered(turn, salt, stream=count % 2 == 0):
                    if perf_counter() > self.deadline:
                        return

    async def answered(self, turn, salt, stream):
        body = {"messages": turn.messages, "max_tokens": NEW_TOKENS, "cache_salt": salt, **OPTIONS}
        body |= {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        began, first_token, last = perf_counter(), None, {}
        async with self.http.stream("POST", CHAT, json=body) as response:
            async for line in response.aiter_lines():
                if line.startswith(("{", "data: {")):
                    last = json.loads(line.removeprefix("data: "))
                if first_token is None and '"delta":{"content"' in line:
                    first_token = perf_counter() - began
        if response.status_code == 429:
            self.note("told to wait", "retry-after" in response.headers, last)
            await asyncio.sleep(float(response.headers.get("retry-after", 1)))
            return False
        if "inlaid" not in last:
            self.note("answer", False, last)
            return True
        tokens, cached = last["inlaid"]["token_ids"], last["usage"]["prompt_tokens_details"]["cached_tokens"] > 0
        self.note("right answer, cached" if cached else "right answer", tokens == turn.tokens[cached], tokens)
        self.timings.append(Timing(perf_counter() - began, first_token, len(tokens)))
        return True

    async def misbehave(self, number):
        good, whole = {"messages": self.chats[0][0].messages, **OPTIONS}, next(pictures())
        bad = [
            ("invalid_json", '{"messages": ['),
            ("not_an_image", json.dumps({"messages": ask(picture(data_url(b"text")))})),
            ("incomplete_file", json.dumps({"messages": ask(picture(data_url(whole[:5000]))), **OPTIONS})),
            ("source_refused", json.dumps({"messages": ask(picture(str(PHOTOS / "coffee.png")))})),
            (
                "uuid_miss",
                json.dumps({"messages": ask({"type": "image", "uuid": "a"}), "cache_salt": secrets.token_hex()}),
            ),
            ("invalid_option", json.dumps(good | {"stop": [""]})),
        ]
        for count in self.rounds(number):
            code, body = bad[count % len(bad)]
            response = await self.http.post(CHAT, content=body, headers={"content-type": "application/json"})
            answer = response.status_code, response.json().get("error", {}).get("code")
            self.note("clear refusal", answer in ((400, code), (429, "busy")), f"{answer}, not {code}")
            await self.hang_up(good | {"min_new_tokens": 500}, mid_stream=count % 2 == 0)

    async def hang_up(self, body, mid_stream):
        """Leave once the text has begun, or else after a moment, wherever the request has got to."""
        with suppress(TimeoutError):
            async with (
                asyncio.timeout(None if mid_stream else 0.1),
                self.http.stream("POST", CHAT, json=body | {"stream": mid_stream}) as response,
            ):
                async for line in response.aiter_lines():
                    if '"delta":{"content"' in line:
                        break
        self.outcomes["hung up"] += 1


def watch(url, pid, seconds):
    """Each health check's seconds, and the server's MiB. In the clients' process this would time the clients."""
    health, memory, process, deadline = [], [], psutil.Process(pid), perf_counter() + seconds
    with Client(url) as http:
        while (began := perf_counter()) < deadline:
            http.get("/health").raise_for_status()
            health.append(perf_counter() - began)
            memory.append(process.memory_info().rss / 2**20)
            sleep(0.05)
    return health, memory


async def run_clients(url, chats, arguments):
    # With no connection kept, none can be picked up just as the server closes it for being idle.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    async with httpx.AsyncClient(base_url=url, timeout=300, limits=limits, trust_env=False) as http:
        run = Run(http, chats, arguments.seconds)
        clients = [
            run.misbehave(n) if n % 5 == 4 and not arguments.well_behaved else run.chat(n)
            for n in range(arguments.clients)
        ]
        await asyncio.gather(*clients)
    return run


def row(name, timings, seconds):
    whole = np.percentile([timing.seconds for timing in timings], [50, 95])
    first = np.percentile([timing.first_token for timing in timings if timing.first_token], [50, 95])
    rates = f"{len(timings) / seconds:.2f} | {sum(timing.tokens for timing in timings) / seconds:.1f}"
    print(f"| {name} | {rates} | {first[0]:.2f} / {first[1]:.2f} | {whole[0]:.2f} / {whole[1]:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--well-behaved", action="store_true", help="every client chats, and none hangs up")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--concurrency", type=int, default=8)
    # Small enough to fill in the first half of the run, or their filling would look like a leak.
    parser.add_argument("--cache-bytes", type=int, default=32 << 20)
    parser.add_argument("--kv-cache-bytes", type=int, default=192 << 20)
    arguments = parser.parse_args()

    chats, alone = run_directly(arguments.folder, arguments.dtype)
    passed = ("dtype", "concurrency", "cache_bytes", "kv_cache_bytes")
    flags = [f"--{name.replace('_', '-')}={getattr(arguments, name)}" for name in passed]
    with (
        TemporaryDirectory() as logs,
        command(Path(logs, "log"), arguments.folder, "--port=0", *flags) as (process, client),
        ProcessPoolExecutor(1, get_context("spawn")) as other,
    ):
        other.submit(watch, client.url, process.pid, 0.1).result()  # so that its start-up is over
        watching = other.submit(watch, client.url, process.pid, arguments.seconds)
        began = perf_counter()
        run = asyncio.run(run_clients(client.url, chats, arguments))
        seconds = perf_counter() - began
        waits, memory = watching.result()
        errors = sum(client.metric("inlaid_requests_total", status=status) for status in ("500", "503"))

    alone += run_directly(arguments.folder, arguments.dtype)[1]  # The machine's speed drifts during a long run.
    print("| | Replies a second | Tokens a second | First token, s: median / 95% | Whole reply, s: median / 95% |")
    print("|---|---|---|---|---|")
    row("One direct `Model`", alone, sum(timing.seconds for timing in alone))
    row(f"{arguments.clients} clients", run.timings, seconds)
    quarters = [median(quarter) for quarter in np.array_split(memory, 4)]
    health = np.percentile(waits, [50, 99, 100]) * 1000
    print("\n" + ", ".join(f"{count} {outcome}" for outcome, count in run.outcomes.most_common()))
    print(f"Health: median {health[0]:.1f} ms, 99% {health[1]:.1f} ms, slowest {health[2]:.1f} ms")
    print(f"Memory, median of each quarter: {', '.join(f'{size:.0f}' for size in quarters)} MiB")
    checks = {
        "every request got its own answer or a clear refusal": not run.failures,
        "no 5xx": not errors,
        "health answered within 100 ms": max(waits) <= HEALTH_SECONDS,
        "memory is flat": quarters[3] <= quarters[2] * (1 + MEMORY_GROWTH),
    }
    for check, held in checks.items():
        print("ok    " if held else "FAILED", check)
    for failure in run.failures[:10]:
        print("      ", failure)
    return int(not all(checks.values()))


if __name__ == "__main__":
    sys.exit(main())
