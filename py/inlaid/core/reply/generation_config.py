"""A model's generation config. Each key that would change the text is honoured, or refused by name."""

from collections.abc import Mapping, Sequence
from typing import Any

from inlaid.core.processor import Processor
from inlaid.core.reply.options import Sampling
from inlaid.core.validation import Count, Whole, conform, show
from inlaid.errors import InputError

# What transformers can do and Inlaid cannot, with the value that turns each off.
UNSUPPORTED: Mapping[str, Any] = {
    "constraints": [],
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "force_words_ids": [],
    "forced_decoder_ids": [],
    "guidance_scale": 1,
    "max_time": None,
    "num_return_sequences": 1,
    "penalty_alpha": 0,
    "token_healing": False,
    "top_h": None,
    "watermarking_config": None,
}
_UNSET_MAX_LENGTH = 20  # transformers' own default, which its older versions wrote into every config


class GenerationConfig:
    def __init__(self, processor: Processor) -> None:
        folder, tokenizer, where = processor.folder, processor.tokenizer, "the generation config's "
        # Where special tokens are markup, such as a box's corners, they are the answer.
        skips = not processor.tokenizer.has_special_markup
        config = {"skip_special_tokens": skips, **processor.family.read_generation(folder)}
        for name, off in UNSUPPORTED.items():
            if config.get(name) not in (None, off):
                problem = f"{where}{name} is {show(config[name])}, which is not supported: take it out of the file"
                raise folder.error("unsupported_setting", problem)
        try:
            self.sampling = Sampling().updated({"stop": config.get("stop_strings"), **config}, where)
            max_length = conform(config.get("max_length"), Count | None, where + "max_length")
            stated = conform(config.get("eos_token_id"), Whole | Sequence[Whole] | None, where + "eos_token_id")
        except InputError as error:
            raise folder.error("unsupported_setting", error.message) from None
        limited = max_length != _UNSET_MAX_LENGTH and config.get("max_new_tokens") is None
        self.max_length: int | None = max_length if limited else None  # prompt and reply together

        self.ends: set[int] = {stated} if isinstance(stated, int) else set(stated or ())
        if folder.generation.get("eos_token_id") is None and (named := tokenizer.named_id("eos_token")) is not None:
            # The text config's end token is often a base model's, or a default that is not this vocabulary's.
            self.ends = self.ends & tokenizer.special | {named}
        self._size = max(tokenizer.size, folder.text_config.get("vocab_size", 0))

    def updated(self, options: Mapping[str, Any]) -> Sampling:
        sampling = self.sampling.updated(options)
        if options.get("do_sample") is None and any(options.get(name) is not None for name in Sampling.drawing):
            sampling = sampling.updated({"do_sample": True})
        if options.get("num_beams") not in (None, 1):
            raise InputError(
                "invalid_option", f"num_beams must be 1, not {sampling.num_beams}: there is no beam search"
            )
        if "" in stop_strings(sampling):
            raise InputError("invalid_option", "a stop string must not be empty")
        if not all([*sampling.bad_words_ids, *(ids for ids, _ in sampling.sequence_bias)]):
            raise InputError("invalid_option", "each entry of bad_words_ids and sequence_bias needs a token or more")
        for token in map(str, sampling.logit_bias):
            if not (token.isascii() and token.isdigit() and len(token) < 11 and int(token) < self._size):
                problem = f"the keys of logit_bias must be token ids below {self._size}, not {show(token)}"
                raise InputError("invalid_option", problem)
        return sampling


def stop_strings(sampling: Sampling) -> list[str]:
    return [sampling.stop] if isinstance(sampling.stop, str) else list(sampling.stop)
