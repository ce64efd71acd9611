"""The likeliest tokens, found on a GPU. Neither way decides anything: a reply's own rules still choose its token."""

import numpy as np

from inlaid.core.generation.decoder import Decoder
from inlaid.core.host.values import Array, Part, Tensor

SHORTLIST = 64  # more than the usual `top_k` of 50 and the end tokens
WORTH_A_SHORTLIST = 500_000  # Fewer logits than this are read sooner than they are ranked.


class Candidates:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._host = decoder, decoder.host
        self._numbers: Tensor | None = None  # of all tokens, on the device

    async def best(self, logits: Tensor) -> Tensor:
        """Each row's likeliest token, as int32 (rows, 1) that stay on the device."""
        if self._numbers is None:
            size = logits.shape[-1]
            self._numbers = await self._decoder.states.cut(np.arange(size, dtype=np.float32), {0: range(size)})
        return await self._run("best", logits, numbers=self._numbers)

    async def shortlisted(self, logits: Tensor, needed: int) -> Array | None:
        """Each row's logits, with minus infinity for all but the greatest few, so that little has to be read.

        The `needed` greatest are there, with any that equal them. Where that is not sure, the result is None.
        """
        rows, _, size = logits.shape
        if needed >= SHORTLIST or size <= SHORTLIST:
            return None
        ranked = await self._run("top", logits, count=np.array([SHORTLIST], np.int64))
        found = await self._host.read(Part(ranked, 0, (rows, 2 * SHORTLIST + 1)))
        values, ids, sums = np.split(found, [SHORTLIST, 2 * SHORTLIST], axis=1)
        if not (np.isfinite(sums).all() and (values[:, needed - 1] > values[:, -1]).all()):
            return None
        shortlist = np.full((rows, size), -np.inf, np.float32)
        np.put_along_axis(shortlist, ids.astype(np.intp), values, axis=1)
        return shortlist

    async def _run(self, step: str, logits: Tensor, **feeds: Tensor) -> Tensor:
        name, device = f"{step}_{logits.dtype}", self._decoder.device
        return await self._decoder.builtin.run(name, device, {"logits": logits, **feeds})
