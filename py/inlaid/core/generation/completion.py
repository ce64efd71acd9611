"""One reply, from logits to text: which token comes next, what it adds to the text, and when the reply ends."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from inlaid.core.generation.detokenizer import Detokenizer
from inlaid.core.generation.logprobs import Logprob, logprob
from inlaid.core.generation.options import Sampling
from inlaid.core.generation.sampling import Sampler
from inlaid.core.host.values import Array
from inlaid.core.processor import Processor
from inlaid.core.request.call import Call
from inlaid.errors import InputError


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
    logprobs: list[Logprob] | None = None  # one for each of `token_ids`


class TokenEvent(NamedTuple):
    """One token of a reply, and the text that became certain with it, which may be empty."""

    id: int
    text: str
    logprob: Logprob | None = None


class Completions:
    """A model's defaults for its replies."""

    def __init__(self, processor: Processor) -> None:
        self.processor, folder = processor, processor.folder
        self.defaults = Sampling().updated(folder.generation, "the generation config's ")
        # The text config's end token is often a base model's, so it comes last.
        configs = folder.generation, {"eos_token_id": processor.tokenizer.named_id("eos_token")}, folder.config
        ends: Any = next((c["eos_token_id"] for c in configs if c.get("eos_token_id") is not None), [])
        self.ends: set[int] = set(ends) if isinstance(ends, list) else {ends}

    async def read(self, options: Mapping[str, Any]) -> tuple[Sampling, dict[str, Any]]:
        """Sort a call's options into those of the reply, checked, and those that are left for the processor."""
        sampling = self.defaults.updated(options)
        if options.get("do_sample") is None and any(options.get(name) is not None for name in Sampling.drawing):
            sampling = sampling.updated({"do_sample": True})
        if "" in ([sampling.stop] if isinstance(sampling.stop, str) else sampling.stop):
            raise InputError("invalid_option", "a stop string must not be empty")
        return sampling, {name: value for name, value in options.items() if name not in Sampling.names()}

    async def start(self, sampling: Sampling, call: Call, prompt: Array, sample: int = 0) -> "Completion":
        """A reply to the decoder's `prompt`. `sample` counts the replies to one request, which draw differently."""
        if sampling.seed is not None:
            sampling = sampling.updated({"seed": sampling.seed + sample})
        stops = [sampling.stop] if isinstance(sampling.stop, str) else list(sampling.stop)
        text = Detokenizer(self.processor.tokenizer, [*stops, *call.family.stop], call.chat.continue_final_message)
        await text.follow(int(prompt[-1]))
        ends = self.ends | set(sampling.stop_token_ids)
        room = min(sampling.max_new_tokens, (self.processor.context or 2**53) - len(prompt) + 1)
        return Completion(Sampler(sampling, prompt, ends), text, ends, room)


class Completion:
    """It knows nothing of the decoder. Its owner runs the tokens that `advance` adds, and brings the next logits."""

    def __init__(self, sampler: Sampler, text: Detokenizer, ends: set[int], max_tokens: int) -> None:
        self.token_ids: list[int] = []
        self.max_tokens = max_tokens
        self.finish_reason: str | None = None
        self._logprobs: list[Logprob] | None = [] if sampler.options.logprobs or sampler.options.top_logprobs else None
        self._sampler, self._text, self._ends = sampler, text, ends

    async def advance(self, logits: Array) -> list[TokenEvent]:
        """Add one token or more. Other samples may be given the same `logits`, so they are never changed."""
        self.token_ids.append(token := self._sampler.choose(logits))
        piece = "" if token in self._ends else await self._text.add(token)
        if token in self._ends or self._text.stopped or len(self.token_ids) >= self.max_tokens:
            piece += await self._text.finish()
            self.finish_reason = "stop" if token in self._ends or self._text.stopped else "length"
        if self._logprobs is None:
            return [TokenEvent(token, piece)]
        self._logprobs.append(await logprob(logits, token, self._sampler.options.top_logprobs, self._text.tokenizer))
        return [TokenEvent(token, piece, self._logprobs[-1])]

    def reply(self, **usage: Any) -> Reply:
        """The finished reply. `usage` has the fields that only the engine knows."""
        assert self.finish_reason
        return Reply(self._text.text, self.token_ids, self.finish_reason, logprobs=self._logprobs, **usage)
