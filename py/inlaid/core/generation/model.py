"""The generation loop. It takes the whole conversation each time, and computes only what is new in it."""

from collections.abc import AsyncGenerator, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from inlaid.core.family.batch import embedded_positions
from inlaid.core.generation.decoder import Decoder, Features, Past
from inlaid.core.generation.detokenizer import Detokenizer
from inlaid.core.generation.encoder import Encoder, finite, row_count
from inlaid.core.generation.options import Sampling
from inlaid.core.generation.prefix_cache import History, PrefixCache
from inlaid.core.generation.sampling import Sampler
from inlaid.core.host.graphs import Device, Graph
from inlaid.core.options import Request, Running
from inlaid.core.outputs.collate import Prepared
from inlaid.core.processor import Options, Processor
from inlaid.core.progress import Progress
from inlaid.errors import InputError

PREFILL_TOKENS = 512  # in one run: this bounds attention's memory, and how long a cancellation waits


class Reply(NamedTuple):
    text: str
    token_ids: list[int]
    finish_reason: str  # "stop" or "length"
    prompt_tokens: int
    cached_tokens: int  # those of the prompt's that came from the KV cache
    encoded_tiles: int  # what went through the image encoder for this reply
    dropped: list[int]  # the messages that truncation left out
    timings: dict[str, float]  # seconds by stage, and `first_token` from the start of the call
    device: str


class Model(Encoder):
    graph_names = ("vision_encoder", "embed_tokens", "decoder_model_merged")

    def __init__(self, processor: Processor, graphs: dict[str, Graph], device: Device, running: Running) -> None:
        super().__init__(processor, graphs, device, running)
        folder = processor.folder
        self.decoder = Decoder(folder, processor.graphs, graphs, self.device)
        self.prefix_cache = PrefixCache(
            running.cache_bytes if running.kv_cache_bytes is None else running.kv_cache_bytes
        )
        self.defaults = Sampling().updated(folder.generation, "the generation config's ")
        # The text config's end token is often a base model's, so it comes last.
        configs = folder.generation, {"eos_token_id": processor.tokenizer.named_id("eos_token")}, folder.config
        ends: Any = next((c["eos_token_id"] for c in configs if c.get("eos_token_id") is not None), [])
        self.ends: set[int] = set(ends) if isinstance(ends, list) else {ends}

    async def try_out(self) -> None:
        await super().try_out()
        past = self.decoder.empty
        for ids in ([1, 2], [3]):
            logits, past = await self.decoder.step(np.array(ids, np.int64), past)
            finite(await self.decoder.last(logits), "the decoder")

    async def start(self, messages: Any, options: Options, progress: Progress) -> "Generation":
        """Do all that can fail for a bad request, encoding included."""
        began = perf_counter()
        sampling = self.defaults.updated(options)
        if options.get("do_sample") is None and any(options.get(name) is not None for name in Sampling.drawing):
            sampling = sampling.updated({"do_sample": True})
        stops = [sampling.stop] if isinstance(sampling.stop, str) else list(sampling.stop)
        if "" in stops:
            raise InputError("invalid_option", "a stop string must not be empty")

        rest = {name: value for name, value in options.items() if name not in Sampling.names()}
        if context := self.processor.context:  # the decoder has no positions beyond it
            rest["max_length"] = min(Request().updated(rest).max_length or context, context)
        call, (prompt,) = await self.processor.prepare([messages], rest, progress, reserve=sampling.max_new_tokens)
        positions = [embedded_positions(span) for span in prompt.row.spans]
        pictures = [(int(own[0]), item.features_key) for own, item in zip(positions, prompt.items, strict=True)]
        history = History(call.request.scope, prompt.row.ids, tuple(sorted(pictures, key=lambda p: p[0])))
        known, past = self.prefix_cache.find(history)
        known = min(known, len(prompt.row.ids) - 1)  # the last token runs again, for its logits

        new = [(item, own) for item, own in zip(prompt.items, positions, strict=True) if own[-1] >= known]
        features: list[Features] = []
        for (_, own), tensors in zip(new, await self.features([item for item, _ in new], progress), strict=True):
            ends = np.cumsum([row_count(tensor) for tensor in tensors])
            features += map(Features, tensors, np.split(own, ends[:-1]))
        with progress.stage("prefill"):
            past = await self.decoder.trim(past, known) if past and known > 0 else self.decoder.empty

        text = Detokenizer(self.processor.tokenizer, [*stops, *call.family.stop], call.chat.continue_final_message)
        return Generation(self, prompt, history, past, features, sampling, text, progress, began)


class Generation:
    """One reply being written. `reply` is there once `pieces` has run to its end."""

    reply: Reply

    def __init__(
        self,
        model: Model,
        prompt: Prepared,
        history: History,
        past: Past,
        features: Sequence[Features],
        sampling: Sampling,
        text: Detokenizer,
        progress: Progress,
        began: float,
    ) -> None:
        self.model, self.history, self.past, self.features = model, history, past, features
        self.sampling, self.text, self.progress, self.began = sampling, text, progress, began
        self.dropped = list(prompt.dropped)

    async def pieces(self) -> AsyncGenerator[str, None]:
        decoder, progress, ids = self.model.decoder, self.progress, self.history.ids
        ends = self.model.ends | set(self.sampling.stop_token_ids)
        sampler, cached = Sampler(self.sampling, ids, ends), self.past.length
        room = min(self.sampling.max_new_tokens, (self.model.processor.context or 2**53) - len(ids) + 1)
        written: list[int] = []
        try:
            for start in range(cached, len(ids), PREFILL_TOKENS):
                progress.report("prefill", start - cached, len(ids) - cached)
                with progress.stage("prefill"):
                    logits, self.past = await decoder.step(
                        ids[start : start + PREFILL_TOKENS], self.past, self.features
                    )
            await self.text.follow(int(ids[-1]))
            while True:
                with progress.stage("generate"):
                    if written:
                        logits, self.past = await decoder.step(np.array(written[-1:], np.int64), self.past)
                    written.append(token := sampler.choose(await decoder.last(logits)))
                    piece = "" if token in ends else await self.text.add(token)
                progress.timings.setdefault("first_token", perf_counter() - self.began)
                if piece:
                    yield piece
                if token in ends or self.text.stopped or len(written) >= room:
                    break
            if piece := await self.text.finish():
                yield piece
        finally:  # a reply that was cancelled leaves its work for the next one too
            self.model.prefix_cache.keep(
                self.history._replace(ids=np.append(ids, np.array(written, np.int64))), self.past
            )
            self.past, self.features = decoder.empty, ()
        self.reply = Reply(
            text=self.text.text,
            token_ids=written,
            finish_reason="stop" if token in ends or self.text.stopped else "length",
            prompt_tokens=len(ids),
            cached_tokens=cached,
            encoded_tiles=progress.tiles,
            dropped=self.dropped,
            timings=progress.timings,
            device=self.model.device,
        )
