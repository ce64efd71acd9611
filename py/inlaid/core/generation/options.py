"""The options that shape a reply. JavaScript spells them in camelCase."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

from inlaid.core.validation import Count, Fraction, Settings, Whole


class Sampling(Settings):
    """Options of `generate` and `stream`. The model's generation config supplies defaults under the same names."""

    drawing: ClassVar[Sequence[str]] = (
        "temperature",
        "top_k",
        "top_p",
        "min_p",
    )  # giving one of these turns sampling on

    max_new_tokens: Count = 512
    min_new_tokens: Whole = 0
    do_sample: bool = False
    temperature: Annotated[float, 0, 1000] = 1.0
    top_k: Whole = 0
    top_p: Fraction = 1.0
    min_p: Fraction = 0.0
    repetition_penalty: Annotated[float, 0.01, 100] = 1.0
    frequency_penalty: Annotated[float, -2, 2] = 0.0
    presence_penalty: Annotated[float, -2, 2] = 0.0
    seed: int | None = None
    stop: str | Sequence[str] = ()
    stop_token_ids: Sequence[Whole] = ()
    logprobs: bool = False
    top_logprobs: Annotated[int, 0, 20] = 0
