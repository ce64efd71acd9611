"""The options that shape a reply. JavaScript spells them in camelCase."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

from inlaid.core.validation import Count, Fraction, Settings, Whole

TokenId = Annotated[int, 0, 2**31 - 1]


class Sampling(Settings):
    """Options of `generate` and `stream`. The model's generation config supplies defaults under the same names."""

    # Giving one of these turns sampling on.
    drawing: ClassVar[Sequence[str]] = (
        "temperature",
        "top_k",
        "top_p",
        "min_p",
        "typical_p",
        "epsilon_cutoff",
        "eta_cutoff",
    )

    max_new_tokens: Count = 512
    min_new_tokens: Whole = 0
    min_length: Whole = 0  # counts the prompt too
    stop: str | Sequence[str] = ()
    stop_token_ids: Sequence[Whole] = ()
    skip_special_tokens: bool = True
    logprobs: bool = False
    top_logprobs: Annotated[int, 0, 20] = 0

    do_sample: bool = False
    num_beams: Count = 1
    seed: int | None = None
    temperature: Annotated[float, 0, 1000] = 1.0
    top_k: Whole = 0
    top_p: Fraction = 1.0
    min_p: Fraction = 0.0
    typical_p: Fraction = 1.0
    epsilon_cutoff: Fraction = 0.0
    eta_cutoff: Fraction = 0.0

    logit_bias: Mapping[TokenId | str, Annotated[float, -100, 100]] = {}  # JSON has only strings for keys
    sequence_bias: Sequence[tuple[Sequence[TokenId], float]] = ()
    repetition_penalty: Annotated[float, 0.01, 100] = 1.0
    frequency_penalty: Annotated[float, -2, 2] = 0.0
    presence_penalty: Annotated[float, -2, 2] = 0.0
    no_repeat_ngram_size: Annotated[int, 0, 100] = 0
    bad_words_ids: Sequence[Sequence[TokenId]] = ()
    suppress_tokens: Sequence[TokenId] = ()
    begin_suppress_tokens: Sequence[TokenId] = ()
    forced_bos_token_id: TokenId | None = None
    forced_eos_token_id: TokenId | Sequence[TokenId] | None = None

    response_format: Any = None
    choices: Sequence[str] | None = None
    regex: str | None = None
    tools: Sequence[Mapping[str, Any]] = ()
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: str | None = None
