"""From a request to sequences for the scheduler. It takes the whole conversation each time, and runs what is new."""

from collections import deque
from collections.abc import Sequence as Listed
from time import perf_counter
from typing import Any

import numpy as np

from inlaid.core.family.batch import Batch, embedded_positions
from inlaid.core.generation import drawing
from inlaid.core.generation.candidates import Candidates
from inlaid.core.generation.decoder import Decoder
from inlaid.core.generation.encoder import Encoder
from inlaid.core.generation.features import key
from inlaid.core.generation.prefix_cache import History, Prefix
from inlaid.core.generation.recordings import Recordings
from inlaid.core.generation.self_check import check_decoder
from inlaid.core.generation.sequence import Prompt, Sequence
from inlaid.core.host.graphs import Device, Graph
from inlaid.core.host.values import Array
from inlaid.core.options import Request, Running
from inlaid.core.outputs.collate import Prepared, pad
from inlaid.core.processor import Options, Processor
from inlaid.core.progress import Progress
from inlaid.core.reply.completion import Completions
from inlaid.core.reply.options import Sampling
from inlaid.core.reply.results import Reply
from inlaid.core.request.call import Call
from inlaid.core.validation import UnknownName, conform, show
from inlaid.errors import InputError
from inlaid.prompt import PlaceholderRange

_EXCHANGES = object()  # the scope of the states that only a whole repeated exchange can find


class Model(Encoder):
    roles = ("vision_encoder", "embeddings", "decoder")
    optional_roles = ("text_encoder", "head")

    def __init__(self, processor: Processor, graphs: dict[str, Graph], device: Device, running: Running) -> None:
        super().__init__(processor, graphs, device, running)
        self.decoder = Decoder(
            processor.folder, processor.family, processor.graphs, graphs, self.signatures["decoder"], self.device
        )
        one = np.ones((1, 1), np.int64)
        self.decoder.check_inputs(list(processor.family.token_inputs(Batch(one, one, [], 0, one == 0))))
        self.completions = Completions(processor)
        # On CUDA, launching a run's kernels takes longer than 512 tokens do.
        self._prefill_tokens = running.prefill_tokens or (2048 if self.device == "cuda" else 512)

    async def try_out(self) -> None:
        await super().try_out()
        decoder, fast = self.decoder, self.scheduler.fast
        if decoder.replays:
            limits = self._running.max_batch_size, self.processor.context, self.scheduler.batch_bytes // 2
            fast.recordings = Recordings(decoder, *limits)
        if self.device == "cuda":
            fast.shortlists = Candidates(decoder)
        if self._device.get("queues") and decoder.takes_device_ids:
            fast.guesses = Candidates(decoder)
        self.notes += await check_decoder(decoder, self.processor.family, fast)

    async def start(self, messages: Any, options: Options, progress: Progress, samples: int = 1) -> list[Sequence]:
        """Check a request, make its pixels, and hand its `samples` replies to the scheduler."""
        began = perf_counter()
        sampling, rest = await self.completions.read(options)
        if context := self.processor.context:  # The decoder has no positions beyond it.
            rest["max_length"] = min(Request().updated(rest).max_length or context, context)
        try:
            call, (prepared,) = await self.processor.prepare(
                [messages], rest, progress, reserve=sampling.max_new_tokens
            )
        except UnknownName as error:
            raise error.among({*error.known, *Sampling.names()}) if error.what == "option" else error from None
        prepared = _widened(prepared)
        self.processor.check_length(call, prepared)

        positions = [embedded_positions(span) for span in prepared.row.spans]
        ids = prepared.row.ids.copy()
        for own in positions:
            ids[own[(ids[own] < 0) | (ids[own] >= self.decoder.vocabulary)]] = 0  # Its placeholder has no embedding.
        if self.decoder.has_text_encoder:
            (start,) = await self.processor.decoder_ids(call, [prepared]) or [[]]
            history, encoder_ids = History(None, np.array(start, np.int64)), ids
        else:
            history, encoder_ids = self._history(call, prepared, ids, positions), None

        exchange = history.scope is _EXCHANGES
        tail = await self._generation_prompt(call, rest) if exchange or self.decoder.states.snapshots else 0
        known, prefix = await self._repeated(history, tail) if exchange else self.scheduler.prefix_cache.find(history)
        resume_at = []
        if self.decoder.states.snapshots and history.scope is not None:
            # Templates often rewrite the last reply, and people ask again about the last picture.
            resume_at = [len(ids) - max(tail, 1), *sorted(int(own[-1]) + 1 for own in positions)[-1:]]

        new = [(item, own) for item, own in zip(prepared.items, positions, strict=True) if own[-1] >= known]
        encodings = await self.vision.prepare([item for item, _ in new], call.request.scope, progress)
        pictures = [(encoding, own) for encoding, (_, own) in zip(encodings, new, strict=True)]
        prompt = Prompt(history, pictures, encoder_ids, resume_at, prepared.dropped, began, exchange)

        sequences: list[Sequence] = []
        for sample in range(samples):
            completion = await self.completions.start(sampling, call, history.ids, sample)
            branch, chunk = progress.branch() if sample else progress, self._prefill_tokens
            sequences.append(Sequence(self.vision, self.decoder, prompt, completion, chunk, branch))
            if prefix:
                sequences[-1].resume(known, prefix)
        sequences[0].followers = sequences[1:]
        self.scheduler.submit(*sequences)
        return sequences

    async def batch(self, conversations: Any, options: Options, progress: Progress) -> list[Reply]:
        """Only a few batches' worth are prepared ahead, so a long list takes no more memory than a short one."""
        if not isinstance(conversations, list | tuple):
            raise InputError("invalid_message", f"a batch must be a list of conversations, not {show(conversations)}")
        if options.get("images") is not None and len(conversations) > 1:
            raise InputError("invalid_option", "in a batch, images go in the messages and not in an option")
        replies: list[Reply] = []
        started: deque[Sequence] = deque()

        async def collect() -> None:
            await started[0].wait()
            replies.append(started.popleft().reply())
            progress.report("reply", len(replies), len(conversations))

        try:
            for number, messages in enumerate(conversations):
                while started and (started[0].done or len(started) >= 2 * self._running.max_batch_size):
                    await collect()
                try:
                    started += await self.start(messages, options, progress.branch())
                except InputError as error:
                    details = error.details | {"conversation": number}
                    if error.code in ("invalid_option", "unknown_option"):
                        raise
                    raise InputError(error.code, f"conversation {number}: {error}", details) from None
            while started:
                await collect()
        finally:
            for sequence in started:
                sequence.abandon()
        return replies

    async def draw(self, prompt: Any, options: Options, progress: Progress) -> Array:
        """A picture of what the text describes, as (height, width, 3) bytes."""
        processor, recipe = self.processor, self.processor.family.drawing
        if not (recipe and set(drawing.ROLES) <= set(self.signatures)):
            raise InputError("unsupported_model", f"{processor.folder.name} cannot draw")
        sampler, scale = drawing.read_options(options, processor.folder.generation)
        messages = [{"role": "user", "content": conform(prompt, str, "the prompt")}]
        longest = processor.context and processor.context - recipe.tokens + 1
        inputs = await processor.process(messages, {**recipe.options, "max_length": longest, "cache": False}, progress)
        prompts, chunk = inputs["input_ids"][: 1 if scale == 1 else 2], self._prefill_tokens
        graphs = [await self.graph(role) for role in drawing.ROLES]
        job = drawing.Drawing(self.decoder, graphs, prompts, recipe.tokens, sampler, scale, chunk, progress)
        self.scheduler.submit(job)
        await job.wait()
        assert job.pixels is not None
        return job.pixels

    def _history(self, call: Call, prepared: Prepared, ids: Array, positions: Listed[Array]) -> History:
        batch = pad([prepared], self.processor.tokenizer.pad_id, left=False)
        pictures = [(int(own[0]), key(item)) for own, item in zip(positions, prepared.items, strict=True)]
        return History(
            _EXCHANGES if call.request.cache == "exchange" else call.request.scope,
            ids,
            sorted(pictures, key=lambda picture: picture[0]),
            {name: own for name, own in call.family.token_inputs(batch).items() if self.decoder.takes(name)},
            call.family.whole_spans(batch),
        )

    async def _generation_prompt(self, call: Call, options: Options) -> int:
        """How many tokens the template adds to open the reply."""
        if call.chat.continue_final_message or call.chat.add_generation_prompt is False:
            return 0
        given = {name: value for name, value in options.items() if name != "images"}
        lengths = [
            await self.processor.count(
                [{"role": "user", "content": "."}], given | {"add_generation_prompt": on}, Progress()
            )
            for on in (False, True)
        ]
        return lengths[1] - lengths[0]

    async def _repeated(self, history: History, tail: int) -> tuple[int, Prefix | None]:
        """The longest earlier exchange that this prompt repeats whole, and how many tokens it gives.

        Nothing shorter is ever reused, so the time that an answer takes tells nobody how close a guess was.
        """
        best: tuple[int, Prefix | None] = 0, None
        for old in self.scheduler.prefix_cache.entries():
            shared, exchange = history.shared_with(old.history), old.exchange
            if not exchange or shared < exchange.prompt_tokens - tail:
                continue
            start, text = min(shared, exchange.prompt_tokens), exchange.text.strip()
            same_tokens = shared == len(old.history.ids) > exchange.prompt_tokens
            following = history.ids[start : start + tail + 4 * exchange.reply_tokens + 8].tolist()
            if (await self.processor.tokenizer.decode(following)).lstrip().startswith(text) if text else same_tokens:
                # Where the tokens differ, how far they agree could tell of reasoning that is not in the text.
                known = history.reusable(old.history, old.snapshots, shared if same_tokens else start)
                best = max(best, (known, old), key=lambda found: found[0])
        return best


def _widened(prepared: Prepared) -> Prepared:
    """The prompt with a place for each feature, where the makers' model itself widens one placeholder to hold them."""
    if not any(item.plan.features for item in prepared.items):
        return prepared
    row, counts = prepared.row, np.ones(len(prepared.row.ids), np.intp)
    for item, span in zip(prepared.items, row.spans, strict=True):
        counts[embedded_positions(span)] = item.plan.features or 1
    starts, spans = counts.cumsum() - counts, []
    for span in row.spans:
        own = counts[span.offset : span.offset + span.length]
        mask = None if span.is_embed is None else span.is_embed.repeat(own)
        spans.append(PlaceholderRange(int(starts[span.offset]), int(own.sum()), mask))
    return prepared._replace(row=row._replace(ids=row.ids.repeat(counts), spans=spans))
