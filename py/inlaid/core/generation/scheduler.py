"""The one loop that runs a model's graphs, for every caller.

Each round admits what fits, does one piece of a job (a run of the image encoder, or a chunk of a prompt), and then
steps the running sequences as a batch. The loop lives on a task of its own while there is work. Only `submit` and
`idle` may be called from anywhere else.
"""

from _thread import allocate_lock
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from inlaid.core.generation.batch import Batch, FastPaths
from inlaid.core.generation.job import Job
from inlaid.core.generation.prefix_cache import Prefix, PrefixCache
from inlaid.core.generation.sequence import Sequence
from inlaid.core.host.tasks import Event, Tasks
from inlaid.core.options import Running

# After a piece, decoding gets this share of the time that the piece took. More would make replies flow better beside
# long prompts, but would leave fewer of them to be stepped together.
DECODING_SHARE = 0.1
# The default budgets for the states of running sequences. WebAssembly has 4 GiB in all, and holds a state twice.
BATCH_BYTES = {"cpu": 2 << 30, "cuda": 8 << 30, "webgpu": 1 << 30, "wasm": 512 << 20}


class Scheduler:
    def __init__(self, host: Tasks, options: Running, device: str) -> None:
        self._host, self._max_batch_size = host, options.max_batch_size
        self.batch_bytes = options.batch_bytes or BATCH_BYTES[device]
        self.fast = FastPaths()
        given = options.kv_cache_bytes
        capacity = options.cache_bytes if given is None else given
        self.prefix_cache = PrefixCache(capacity, keeps_latest=given is None and capacity > 0)
        self._lock = allocate_lock()
        self._arrivals: list[Job] = []
        self._looping = False
        self._idle: list[Event] = []
        self._waiting: deque[Sequence] = deque()
        self._working: list[Job] = []
        self._batches: list[Batch] = []
        self._pieces = 0

    def submit(self, *jobs: Job) -> None:
        with self._lock:
            if not self._looping:
                self._host.spawn(self._loop())
                self._looping = True
            self._arrivals += jobs

    async def idle(self) -> None:
        """Wait until no job is left."""
        with self._lock:
            if not self._looping:
                return
            self._idle.append(event := self._host.event())
        await event.wait()

    async def _loop(self) -> None:
        while self._take_arrivals():
            try:
                await self._round()
            except Exception as error:  # No single job is to blame, and none may be left to wait for ever.
                for job in self._jobs():
                    self._end(job, error)

    async def _round(self) -> None:
        await self._drop_cancelled()
        await self._admit()
        start = perf_counter()
        if self._working:
            await self._work()
        end = perf_counter()
        deadline = end + DECODING_SHARE * (end - start)
        while self._batches:
            for batch in list(self._batches):
                await self._step(batch)
            if not self._working or perf_counter() >= deadline:
                break
            await self._drop_cancelled()

    def _take_arrivals(self) -> bool:
        """Returns whether there is any work. If not, the loop must end."""
        with self._lock:
            for job in self._arrivals:
                self._waiting.append(job) if isinstance(job, Sequence) else self._working.append(job)
            self._arrivals.clear()
            self._looping = bool(self._waiting or self._working or self._batches)
            while self._idle and not self._looping:
                self._idle.pop().set()
            return self._looping

    def _jobs(self) -> list[Job]:
        return [*self._waiting, *self._working, *(sequence for batch in self._batches for sequence in batch.sequences)]

    def _admitted(self) -> list[Sequence]:
        working = [job for job in self._working if isinstance(job, Sequence)]
        return working + [sequence for batch in self._batches for sequence in batch.sequences]

    async def _drop_cancelled(self) -> None:
        for job in self._jobs():
            try:
                job.check()
            except Exception as error:
                if isinstance(job, Sequence):
                    await self._keep(job)  # A cancelled reply leaves its work for the next one too.
                self._end(job, error)

    async def _admit(self) -> None:
        """Let sequences in, in the order of their coming, while there is memory for each to reach its full length."""
        while self._waiting:
            sequence, admitted = self._waiting[0], self._admitted()
            if sequence.done:
                self._waiting.popleft()
                continue
            if any(sequence in other.followers for other in admitted):
                return
            lengths, decoder = [other.positions for other in (*admitted, sequence)], sequence.decoder
            # In a batch, every row has the positions of the longest.
            needed = sum(decoder.state_bytes(max(lengths) if decoder.batches else length) for length in lengths)
            if admitted and (len(admitted) >= self._max_batch_size or needed > self.batch_bytes):
                return
            self._working.append(self._waiting.popleft())
            if sequence.prefilled:
                with self._blaming(sequence):
                    await self._start_decoding(sequence)

    async def _work(self) -> None:
        """Pieces go to the oldest job and the shortest in turn, so a short one is quick and a long one still ends."""
        self._pieces += 1
        job = self._working[0] if self._pieces % 2 else min(self._working, key=lambda job: job.remaining)
        with self._blaming(job):
            if isinstance(job, Sequence) and job.encoded and not job.own_state:
                await self._find_prefix(job)
            if await job.work(self._working):
                await self._start_decoding(job) if isinstance(job, Sequence) else self._end(job)

    async def _find_prefix(self, sequence: Sequence) -> None:
        """Look again just before a prefill: others may have computed more of the prompt since the request came."""
        if sequence.prompt.whole_exchange:
            return
        known, prefix = self.prefix_cache.find(sequence.history)
        if prefix and known > sequence.length:
            sequence.resume(known, prefix)
        others = [other for other in self._admitted() if other.own_state or not other.state]
        shares = [(sequence.history.reusable(other.seen(), other.snapshots), other) for other in others]
        known, other = max(shares, key=lambda share: share[0], default=(0, sequence))
        if known > sequence.length:
            sequence.resume(known, await self._as_prefix(other))

    async def _start_decoding(self, sequence: Sequence) -> None:
        if sequence.completion.finish_reason:
            await self._retire(sequence)
            return
        assert sequence.state
        if batch := next((batch for batch in self._batches if not batch.alone), None):
            await batch.add(sequence)
        else:
            self._batches.append(
                Batch(sequence.decoder, sequence, sequence.state, not sequence.decoder.batches, self.fast)
            )
        self._working.remove(sequence)

    async def _step(self, batch: Batch) -> None:
        try:
            stepped = await batch.step()
        except Exception as error:
            await self._break_up(batch, error)
            return
        for sequence, logits in stepped:
            with self._blaming(sequence):
                await sequence.advance(logits)
        # Only now are callers woken, or each would take the GIL in the middle of that loop.
        for sequence, _ in stepped:
            sequence.notify()
            with self._blaming(sequence):
                if sequence.completion.finish_reason and not sequence.done:
                    await self._retire(sequence)

    async def _break_up(self, batch: Batch, error: Exception) -> None:
        """A step failed. Each of its sequences tries again alone, so that only one which is at fault fails."""
        for sequence in batch.sequences:
            with self._blaming(sequence):
                if len(batch.rows) == 1:
                    raise error
                self._batches.append(Batch(batch.decoder, sequence, await batch.state_of(sequence), True, self.fast))
                self._leave(batch, sequence)

    async def _retire(self, sequence: Sequence) -> None:
        await self._keep(sequence)
        self._end(sequence)

    async def _keep(self, sequence: Sequence) -> None:
        has_state = sequence.own_state or self._batch_of(sequence)
        wanted = sequence.completion.finish_reason or not sequence.prompt.whole_exchange
        if has_state and wanted and sequence.history.scope is not None and self.prefix_cache.capacity:
            self.prefix_cache.keep(await self._as_prefix(sequence))

    async def _as_prefix(self, sequence: Sequence) -> Prefix:
        batch = self._batch_of(sequence)
        state = await batch.state_of(sequence) if batch else sequence.state
        assert state
        return sequence.as_prefix(state)

    def _batch_of(self, job: Job) -> Batch | None:
        return next((batch for batch in self._batches if job in batch.rows), None)

    def _leave(self, batch: Batch, sequence: Sequence) -> None:
        batch.remove(sequence)
        if not batch.sequences:
            self._batches.remove(batch)

    def _end(self, job: Job, error: Exception | None = None) -> None:
        if job in self._working:
            self._working.remove(job)
        elif isinstance(job, Sequence):
            self._leave(batch, job) if (batch := self._batch_of(job)) else self._waiting.remove(job)
        if not job.done:
            job.finish(error)

    @contextmanager
    def _blaming(self, job: Job) -> Iterator[None]:
        """Whatever goes wrong inside ends this job alone."""
        try:
            yield
        except Exception as error:
            self._end(job, error)
