"""One reply's state: its tokens, its features, the decoder's state and the text so far. It owns no loop."""

from collections import deque
from collections.abc import Sequence as Listed
from time import perf_counter
from typing import NamedTuple

import numpy as np

from inlaid.core.generation.decoder import Decoder, Features
from inlaid.core.generation.features import EncodeJob, Encoding, VisionEncoder
from inlaid.core.generation.job import Job
from inlaid.core.generation.prefix_cache import Exchange, History, Prefix, Snapshots
from inlaid.core.generation.state import State
from inlaid.core.host.values import Array, Tensor
from inlaid.core.progress import Progress
from inlaid.core.reply.completion import Completion
from inlaid.core.reply.results import Reply, TokenEvent

SNAPSHOTS = 4  # Beside the one at its end, a chat keeps this many, for edits of its latest turns.


class Prompt(NamedTuple):
    """All that the samples of one request have in common."""

    history: History  # Its ids are the decoder's.
    pictures: Listed[tuple[Encoding, Array]]  # each one that is still needed, with the positions that take it
    encoder_ids: Array | None  # the text encoder's prompt, for a model that has one
    resume_at: Listed[int]  # where a later prompt is likely to part from this one
    dropped: Listed[int]
    began: float
    whole_exchange: bool  # whether only a request that repeats prompt and reply may go on from it


class Sequence(EncodeJob):
    """`work` encodes its pictures and prefills its prompt. After that it is a row of a `Batch`."""

    def __init__(
        self,
        encoder: VisionEncoder,
        decoder: Decoder,
        prompt: Prompt,
        completion: Completion,
        chunk: int,
        progress: Progress,
    ) -> None:
        super().__init__(encoder, [encoding for encoding, _ in prompt.pictures], progress)
        self.decoder, self.completion, self.history, self._chunk = decoder, completion, prompt.history, chunk
        self.prompt = prompt._replace(pictures=())
        self.state: State | None = decoder.empty  # None while a batch has it
        self.length = self.cached = 0  # the tokens that the decoder has seen, and those that it did not have to run
        self.snapshots: dict[int, dict[str, Tensor]] | None = {} if decoder.states.snapshots else None
        self.constants: dict[str, Tensor] = {}  # the text encoder's output
        self.followers: list[Sequence] = []  # other samples, which go on from this one's prefill
        self.events: deque[TokenEvent] = deque()
        self._pictures = prompt.pictures
        self._found: Prefix | None = None

    @property
    def positions(self) -> int:
        """The most that its state can come to hold."""
        return len(self.history.ids) + self.completion.max_tokens - 1

    @property
    def remaining(self) -> int:
        return super().remaining + max(len(self.history.ids) - self.length, 0)

    @property
    def prefilled(self) -> bool:
        return bool(self.completion.token_ids)

    def resume(self, length: int, prefix: Prefix) -> None:
        """Take the first `length` tokens from an earlier state."""
        self.length = self.cached = length
        self._found = prefix

    async def work(self, others: Listed[Job]) -> bool:
        if not self.encoded:
            await super().work(others)
            return False
        ids, states = self.history.ids, self.decoder.states
        self.report("prefill", self.length - self.cached, len(ids) - self.cached)
        with self.progress.stage("prefill"):
            if found := self._found:
                if found.snapshots:
                    self.snapshots = {at: dict(own) for at, own in found.snapshots.items() if at <= self.length}
                self.state = await states.prefix(found.state, self.length, (self.snapshots or {}).get(self.length, {}))
                self._found = None
            features = [placed for encoding, positions in self._pictures for placed in encoding.placed(positions)]
            if self.prompt.encoder_ids is not None and not self.constants:
                self.constants, self._pictures = await self.decoder.encode_text(self.prompt.encoder_ids, features), ()
                return False
            logits = await self._prefill(self._chunk_end(), features)
        if self.length < len(ids):
            return False
        with self.progress.stage("generate"):
            (last,) = await self.decoder.last(logits)
        assert self.state
        for other in self.followers:
            await other._follow(self, self.state._replace(room=0), last)
        self._pictures, self.followers = (), []
        await self.advance(last)
        self.notify()
        return True

    def unseen(self, count: int) -> Array:
        """The next `count` of the reply's tokens that the decoder has not seen, or as many as there are."""
        start = self.length - len(self.history.ids)
        return np.array(self.completion.token_ids[start : start + count], np.int64)

    def reply_inputs(self, skipped: int, count: int) -> dict[str, Array]:
        """The family's inputs for `count` tokens of the reply, which follow the next `skipped`."""
        steps = self.length - len(self.history.ids) + skipped + np.arange(count)
        return {
            name: np.zeros((*own.shape[:-1], count), own.dtype)
            + (own.max() + 1 + steps if name == "position_ids" else 0)
            for name, own in self.history.inputs.items()
        }

    async def advance(self, logits: Array) -> None:
        """Choose what follows the tokens that the decoder has seen. The caller hears of it at the next `notify`."""
        start = perf_counter()
        events = await self.completion.advance(logits)
        self.progress.add("generate", perf_counter() - start)
        self.progress.timings.setdefault("first_token", perf_counter() - self.prompt.began)
        self.events += events

    async def next_event(self) -> TokenEvent | None:
        """The caller's wait for the next token. None means that the reply is complete."""
        await self.wait(lambda: self.events)
        return self.events.popleft() if self.events else None

    def seen(self) -> History:
        """The history of its state."""
        ids = np.append(self.history.ids, np.array(self.completion.token_ids, np.int64))
        return self.history._replace(ids=ids[: self.length])

    def as_prefix(self, state: State) -> Prefix:
        """Its own `state`, for others to go on from."""
        snapshots: Snapshots | None = None
        if self.snapshots is not None:
            snapshots = {**self.snapshots, self.length: self.decoder.states.snapshot(state)}
        exchange = None
        if self.prompt.whole_exchange and self.completion.finish_reason:
            exchange = Exchange(len(self.history.ids), len(self.completion.token_ids), self.reply().text)
        return Prefix(self.seen(), state._replace(room=0), snapshots, exchange)

    @property
    def own_state(self) -> State | None:
        """Its state, if it has one of its own that no batch holds."""
        return self.state if self.length and not self._found else None

    def finish(self, error: Exception | None = None) -> None:
        # A caller may keep a finished stream for as long as it likes, so that must hold no tensor.
        self.state, self.snapshots, self.constants, self._found = None, None, {}, None
        self._pictures, self.followers = (), []
        super().finish(error)

    def reply(self) -> Reply:
        return self.completion.reply(
            prompt_tokens=len(self.history.ids if self.prompt.encoder_ids is None else self.prompt.encoder_ids),
            cached_tokens=self.cached,
            encoded_tiles=self.progress.tiles,
            dropped=list(self.prompt.dropped),
            timings=self.progress.timings,
            device=self.decoder.device,
        )

    def _chunk_end(self) -> int:
        stops = [len(self.history.ids), self.length + self._chunk, *(self.prompt.resume_at)]
        if (
            self.constants and self.length
        ):  # Once they have a cache, published decoders of this kind have no causal mask.
            stops.append(self.length + 1)
        stop = min(at for at in stops if at > self.length)
        for span in self.history.whole_spans:
            if span.start < stop < span.stop:
                return span.start if span.start > self.length else span.stop
        return stop

    async def _prefill(self, stop: int, features: Listed[Features]) -> Tensor:
        assert self.state
        start = self.length
        feeds = await self.decoder.embed(self.history.ids[None, start:stop], start, features)
        feeds |= {name: own[..., start:stop].copy() for name, own in self.history.inputs.items()}
        room = min(self.positions, len(self.history.ids) + self.decoder.spare_positions)
        logits, self.state = await self.decoder.step(feeds | self.constants, self.state, room)
        self.length = stop
        if self.snapshots is not None and stop in self.prompt.resume_at:
            taken = [*self.snapshots.items(), (stop, self.decoder.states.snapshot(self.state))]
            self.snapshots = dict(taken[-SNAPSHOTS:])
        return logits

    async def _follow(self, leader: "Sequence", state: State, logits: Array) -> None:
        """Start from another sample's prefill. One that has begun a prefill of its own goes on with that."""
        if self.done or self.prefilled:
            return
        self.state, self.length, self.cached, self._found = state, leader.length, leader.length, None
        self.snapshots, self.constants = leader.snapshots and dict(leader.snapshots), leader.constants
        self._pictures, self._unfinished = (), []
        try:
            await self.advance(logits)
            self.notify()
        except Exception as error:
            self.finish(error)
