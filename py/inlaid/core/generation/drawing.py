"""Text to image. The decoder writes a picture's tokens through a second head, and an image decoder paints them.

With classifier-free guidance it runs two rows, the prompt and its unconditional twin. Both take each chosen token,
and the choice is pushed away from the twin's logits.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from inlaid.core.generation.decoder import Decoder
from inlaid.core.generation.features import finite
from inlaid.core.generation.job import Job
from inlaid.core.host.graphs import Graph
from inlaid.core.host.values import Array, Part, Tensor
from inlaid.core.progress import Progress
from inlaid.core.reply.options import Sampling
from inlaid.core.reply.sampling import Sampler
from inlaid.core.validation import Settings, refuse_unknown

ROLES = ("image_embeddings", "image_head", "image_decoder")


class Guidance(Settings):
    guidance_scale: Annotated[float, 1, 100] = 5.0  # At 1 there is no guidance.


OPTIONS = (*Guidance.names(), "seed", "do_sample", "temperature", "top_k", "top_p", "min_p")


def read_options(options: Mapping[str, Any], generation_config: Mapping[str, Any]) -> tuple[Sampler, float]:
    """The sampler and the guidance scale. The generation config's ways of sampling are meant for text."""
    refuse_unknown(options, OPTIONS, "option")
    guidance = Guidance().updated(generation_config, "the generation config's ").updated(options)
    sampling = Sampling().updated({"do_sample": True}).updated(options)
    return Sampler(sampling, np.zeros(0, np.int64), set()), guidance.guidance_scale


class Drawing(Job):
    """Each piece of work is a chunk of one row's prompt, one token, or the painting at the end."""

    def __init__(
        self,
        decoder: Decoder,
        graphs: Sequence[Graph],
        prompts: Array,
        count: int,
        sampler: Sampler,
        scale: float,
        chunk: int,
        progress: Progress,
    ) -> None:
        """`graphs` have the `ROLES`, and `prompts` are the one or two rows of ids."""
        super().__init__(decoder.host, progress)
        self.pixels: Array | None = None
        self._decoder, (self._embed, self._head, self._paint) = decoder, graphs
        self._prompts, self._count, self._sampler, self._scale, self._chunk = prompts, count, sampler, scale, chunk
        self._positions = prompts.shape[1] + count - 1
        self._states = [decoder.empty for _ in prompts]
        self._logits: dict[int, Array] = {}  # each state's latest
        self._tokens: list[int] = []

    @property
    def remaining(self) -> int:
        """It never counts as short. So chats get every other piece, and only the oldest drawing holds any state."""
        return sys.maxsize

    async def work(self, others: Sequence[Job]) -> bool:
        if len(self._tokens) == self._count:
            self._states = []
            self.pixels = await self._painted()
            return True
        length = self._prompts.shape[1]
        if unread := [row for row, state in enumerate(self._states) if state.length < length]:
            row, start = unread[0], self._states[unread[0]].length
            await self._step(row, await self._decoder.embed(self._prompts[None, row, start : start + self._chunk]))
            if self._states[-1].length < length:
                return False
            await self._join()
        else:
            for index, state in enumerate(self._states):
                embeds = await self._decoder.through(self._embed, np.full((len(state.lengths), 1), self._tokens[-1]))
                await self._step(index, {"inputs_embeds": embeds})
        logits = np.concatenate(list(self._logits.values()), dtype=np.float32)
        self._logits.clear()
        self._tokens.append(self._sampler.choose(logits[-1] + self._scale * (logits[0] - logits[-1])))
        self.report("draw", len(self._tokens), self._count)
        return False

    def finish(self, error: Exception | None = None) -> None:
        self._states = []
        super().finish(error)

    async def _step(self, index: int, feeds: dict[str, Tensor]) -> None:
        logits, self._states[index] = await self._decoder.step(feeds, self._states[index], self._positions, self._head)
        self._logits[index] = await self._decoder.last(logits)

    async def _join(self) -> None:
        """Make one batch of the two rows, where the decoder can step one."""
        if self._decoder.batches and len(self._states) == 2:
            states, (first, second) = self._decoder.states, self._states
            batch = await states.resized(first, states.capacity(first), extra_rows=1)
            self._states = [await states.put(batch, 1, second)]

    async def _painted(self) -> Array:
        """The image decoder gives planes of values from -1 to 1."""
        planes = await self._decoder.through(self._paint, np.array([self._tokens]))
        values = (await self._decoder.host.read(Part(planes, 0, planes.shape[1:]))).astype(np.float32)
        levels = (finite(values, "the image decoder") + 1) / 2 * 255
        return np.ascontiguousarray(levels.clip(0, 255).transpose(1, 2, 0), np.uint8)
