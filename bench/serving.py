"""`inlaid serve` beside other servers of OpenAI's chat API, which whoever runs this has started with the same model."""

import asyncio
import json
import secrets
from collections import deque
from contextlib import ExitStack
from time import perf_counter
from typing import NamedTuple

import httpx

from bench.batching import SUBJECTS
from bench.contenders import alternate
from server.harness import CHAT, ask, command, data_url, picture
from support.real_model import exported_smolvlm

TOKENS, CHATS = 64, 8
DTYPES = {"cpu": ("fp32", "int8"), "cuda": ("fp16",), "webgpu": ("q8",)}


class Streamed(NamedTuple):
    first: float  # when its first token came
    last: float
    prompt_tokens: int


class Server:
    def __init__(self, url, fixed_length):
        """`fixed_length` has the fields that keep a reply from ending early."""
        self.url, self.fixed_length = url, fixed_length
        self.model = httpx.get(f"{url}/v1/models").json()["data"][0]["id"]

    def answer(self, chats, clients):
        """Each chat's times, in seconds from the start. Every client sends its next chat when it has its answer."""

        async def everyone():
            async with httpx.AsyncClient(base_url=self.url, timeout=None) as http:
                waiting, streams, start = deque(chats), [], perf_counter()

                async def client():
                    while waiting:
                        streams.append(await self._stream(http, waiting.popleft(), start))

                await asyncio.gather(*(client() for _ in range(clients)))
                return streams

        return asyncio.run(everyone())

    async def _stream(self, http, messages, start):
        body = {"model": self.model, "messages": messages, "max_tokens": TOKENS, "temperature": 0, **self.fixed_length}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        first = usage = None
        async with http.stream("POST", CHAT, json=body) as response:
            response.raise_for_status()
            async for line in response.aiter_lines():
                chunk = json.loads(line.removeprefix("data: ")) if line.startswith("data: {") else {}
                if first is None and any(choice["delta"].get("content") for choice in chunk.get("choices", ())):
                    first = perf_counter() - start
                usage = chunk.get("usage") or usage
        assert usage["completion_tokens"] == TOKENS, usage
        return Streamed(first, perf_counter() - start, usage["prompt_tokens"])


def serving(run):
    """Every picture is new to the server, and every text starts differently, so that no cache helps."""

    def about_photo(width, height):
        data = run.workloads.photo(width, height).read_bytes()
        return ask(picture(data_url(data).replace("image/png", "image/jpeg")), text="Describe this in detail.")

    rounds = min(run.rounds, 3)
    large = [about_photo(4032, 3024) for _ in range(rounds)]
    small = [about_photo(600, 400) for _ in range(run.replies)]

    def alone(_, server, number):
        (one,) = server.answer([large[number]], 1)
        return {
            "first": one.first,
            "prompt_tokens": one.prompt_tokens,
            "per_token": (one.last - one.first) / (TOKENS - 1),
        }

    def together(_, server, __):
        texts = [[{"role": "user", "content": f"{secrets.token_hex(2)}: write about {name}."}] for name in SUBJECTS]
        return {"per_token_together": max(own.last for own in server.answer(texts, CHATS)) / (CHATS * TOKENS)}

    def crowded(_, server, __):
        return {"per_reply": max(own.last for own in server.answer(small, run.clients)) / len(small)}

    with ExitStack() as stack:
        module, device = ("bench.delayed_gpu", "cuda") if run.device == "stand-in" else ("inlaid", run.device)
        arguments = run.model or exported_smolvlm(DTYPES[device]), "--port", 0, "--device", device
        _, client = stack.enter_context(command(run.home / "server.log", *arguments, module=module))
        servers = {"inlaid": Server(str(client.base_url), {"min_new_tokens": TOKENS})}
        servers |= {name: Server(url, {"ignore_eos": True}) for name, url in run.rivals}
        for server in servers.values():
            server.answer([about_photo(600, 400)], 1)
        parts = [alternate(servers, rounds, alone, warm_up=False), alternate(servers, run.rounds, together)]
        parts += [alternate(servers, 1, crowded, warm_up=False)] if small else []
        figures = {name: {key: value for part in parts for key, value in part[name].items()} for name in servers}
        return {run.device: run.show(f"serving on {run.device}", figures)}
