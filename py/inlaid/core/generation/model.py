"""The generation loop. It takes the whole conversation each time, and computes only what is new in it."""

from collections.abc import AsyncGenerator, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from inlaid.core.family.batch import embedded_positions
from inlaid.core.generation.completion import Completion, Completions, Reply
from inlaid.core.generation.decoder import Decoder, Features, Past
from inlaid.core.generation.encoder import Encoder, finite, row_count
from inlaid.core.generation.prefix_cache import History, PrefixCache
from inlaid.core.host.graphs import Device, Graph
from inlaid.core.options import Request, Running
from inlaid.core.outputs.collate import Prepared
from inlaid.core.processor import Options, Processor
from inlaid.core.progress import Progress

PREFILL_TOKENS = 512  # in one run: this bounds attention's memory, and how long a cancellation waits


class Model(Encoder):
    graph_names = ("vision_encoder", "embed_tokens", "decoder_model_merged")

    def __init__(self, processor: Processor, graphs: dict[str, Graph], device: Device, running: Running) -> None:
        super().__init__(processor, graphs, device, running)
        folder = processor.folder
        self.decoder = Decoder(folder, processor.graphs, graphs, self.device)
        self.prefix_cache = PrefixCache(
            running.cache_bytes if running.kv_cache_bytes is None else running.kv_cache_bytes
        )
        self.completions = Completions(processor)

    async def try_out(self) -> None:
        await super().try_out()
        past = self.decoder.empty
        for ids in ([1, 2], [3]):
            logits, past = await self.decoder.step(np.array(ids, np.int64), past)
            finite(await self.decoder.last(logits), "the decoder")

    async def start(self, messages: Any, options: Options, progress: Progress) -> "Generation":
        """Do all that can fail for a bad request, encoding included."""
        began = perf_counter()
        sampling, rest = await self.completions.read(options)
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

        completion = await self.completions.start(sampling, call, prompt.row.ids)
        return Generation(self, prompt, history, past, features, completion, progress, began)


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
        completion: Completion,
        progress: Progress,
        began: float,
    ) -> None:
        self.model, self.history, self.past, self.features = model, history, past, features
        self.completion, self.progress, self.began = completion, progress, began
        self.dropped = list(prompt.dropped)

    async def pieces(self) -> AsyncGenerator[str, None]:
        decoder, progress, ids = self.model.decoder, self.progress, self.history.ids
        cached, written = self.past.length, self.completion.token_ids
        try:
            for start in range(cached, len(ids), PREFILL_TOKENS):
                progress.report("prefill", start - cached, len(ids) - cached)
                with progress.stage("prefill"):
                    logits, self.past = await decoder.step(
                        ids[start : start + PREFILL_TOKENS], self.past, self.features
                    )
            while not self.completion.finish_reason:
                with progress.stage("generate"):
                    if written:
                        logits, self.past = await decoder.step(np.array(written[-1:], np.int64), self.past)
                    events = await self.completion.advance(await decoder.last(logits))
                progress.timings.setdefault("first_token", perf_counter() - self.began)
                if piece := "".join(event.text for event in events):
                    yield piece
        finally:  # a reply that was cancelled leaves its work for the next one too
            self.model.prefix_cache.keep(
                self.history._replace(ids=np.append(ids, np.array(written, np.int64))), self.past
            )
            self.past, self.features = decoder.empty, ()
        self.reply = self.completion.reply(
            prompt_tokens=len(ids),
            cached_tokens=cached,
            encoded_tiles=progress.tiles,
            dropped=self.dropped,
            timings=progress.timings,
            device=self.model.device,
        )
