"""One reply, from logits to text: which token comes next, what it adds to the text, and when the reply ends."""

import sys
from collections import deque
from collections.abc import Mapping
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple

from inlaid.core.cache import Cache, ScopedCache
from inlaid.core.family.markup import Reasoning
from inlaid.core.host.values import Array
from inlaid.core.options import Chat, Request
from inlaid.core.processor import Processor
from inlaid.core.reply.detokenizer import Detokenizer, Stops
from inlaid.core.reply.generation_config import GenerationConfig, stop_strings
from inlaid.core.reply.logprobs import Logprob, logprob
from inlaid.core.reply.options import Sampling
from inlaid.core.reply.output_format import OutputFormat, functions, parameters, parse, read_format
from inlaid.core.reply.parser import Parser
from inlaid.core.reply.results import Reply, TokenEvent
from inlaid.core.reply.sampling import Sampler
from inlaid.core.reply.token_bytes import TokenBytes
from inlaid.core.reply.transcript import Transcript
from inlaid.core.reply.turn import Turn, find_turn, sort_specials
from inlaid.core.request.call import Call
from inlaid.core.validation import show
from inlaid.errors import InputError

if TYPE_CHECKING:  # the grammar is imported when a call first needs one
    from inlaid.core.grammar.constraint import Constraint, Grammar

GRAMMAR_CACHE_BYTES = 64 << 20


class ReplyRequest(NamedTuple):
    """A call's options for its replies, checked and compiled."""

    sampling: Sampling
    form: OutputFormat
    grammar: "Grammar | None"
    turn: Turn
    max_length: int | None  # the generation config's, where the call does not replace it
    notes: list[str]

    @property
    def max_new_tokens(self) -> int:
        return self.sampling.max_new_tokens


class Completions:
    """What a model's replies share."""

    def __init__(self, processor: Processor) -> None:
        self.processor, self.defaults = processor, GenerationConfig(processor)
        self._spelling = TokenBytes(processor.tokenizer)
        self._grammars = Cache(GRAMMAR_CACHE_BYTES)
        self._turns: dict[str, Turn] = {}

    async def read(self, options: Mapping[str, Any]) -> tuple[ReplyRequest, dict[str, Any]]:
        """Sort a call's options into those of the reply, checked, and those that are left for the processor."""
        sampling, notes = self.defaults.updated(options), []
        rest = {name: value for name, value in options.items() if name not in Sampling.names()}
        if (name := Chat().updated(rest).chat_template) not in self._turns:
            self._turns[name] = await find_turn(self.processor, name, self.defaults.ends)
        turn = self._turns[name]

        shows_tools = bool(sampling.tools) and "tools" in turn.template.variables
        form = read_format(sampling, turn.syntax if shows_tools else None)
        if sampling.tools and sampling.tool_choice != "none":
            if shows_tools:
                rest["tools"] = options["tools"]
            else:
                notes.append("the model's chat template has no place for tools, so the model was not shown them")
        if sampling.reasoning_effort is not None:
            rest = _reasoning_arguments(sampling.reasoning_effort, turn) | rest
        if sampling.num_beams > 1:
            notes.append(f"the generation config asks for {sampling.num_beams} beams, and the reply had one")

        grammar = self._compile(form, Request().updated(rest).scope) if form.enforced else None
        max_length = self.defaults.max_length if options.get("max_new_tokens") is None else None
        return ReplyRequest(sampling, form, grammar, turn, max_length, notes), rest

    async def start(self, request: ReplyRequest, call: Call, prompt: Array, sample: int = 0) -> "Completion":
        """A reply to the decoder's `prompt`. `sample` counts the replies to one request, which draw differently."""
        sampling, form, turn, tokenizer = request.sampling, request.form, request.turn, self.processor.tokenizer
        if sampling.seed is not None:
            sampling = sampling.updated({"seed": sampling.seed + sample})
        (last,) = await self._spelling.of([max(int(prompt[-1]), 0)])
        lead = "" if call.chat.continue_final_message or last.endswith(b" ") else turn.lead
        reasoning, within = turn.reasoning, turn.starts_reasoning(prompt, tokenizer)
        if reasoning and not (form.free_text or within or call.arguments.get(reasoning.switch)):
            reasoning = None  # a constrained reply may reason only if that was asked for
        stops = [*stop_strings(sampling), *call.family.stop] if form.free_text else []
        markup = [*(reasoning.texts if reasoning else ()), *(form.syntax.texts if form.tools else ())]
        specials = sort_specials(tokenizer, turn, sampling, markup, stops)

        max_tokens, constraint = self._room(request, len(prompt)), None
        if request.grammar:
            from inlaid.core.grammar.constraint import Alphabet, Constraint
            from inlaid.core.grammar.replies import opening

            encode = partial(self._spelling.encode, markers=specials.markers)
            alphabet = Alphabet(await self._spelling.table(), specials.barred, specials.ends, encode)
            constraint = Constraint(opening(lead, reasoning, within), request.grammar, alphabet, max_tokens)

        schemas = {name: parameters(function) for name, function in functions(sampling).items()}
        parser = Parser(reasoning, within, form, schemas) if markup else None
        salt = f"{sample} {sha256(prompt.astype('int64').tobytes()).hexdigest()}" if form.tools else ""
        transcript = Transcript(Detokenizer(self._spelling, specials.hidden, lead), parser, Stops(stops), salt)
        return Completion(request, Sampler(sampling, prompt, specials.ends), constraint, transcript, max_tokens)

    def _compile(self, form: OutputFormat, scope: str | None) -> "Grammar":
        from inlaid.core.grammar.constraint import Grammar
        from inlaid.core.grammar.replies import body

        cache = ScopedCache(self._grammars, scope)
        grammar: Grammar = cache.get(form) or Grammar(body(form))
        # It grows as it is used, so it is weighed again each time. An expression takes about 200 times its source.
        cache.put(form, value=grammar, size=grammar.nbytes + 200 * len(form.source + form.enforced_tools))
        return grammar

    def _room(self, request: ReplyRequest, length: int) -> int:
        if (limit := request.max_length) and limit <= length:
            problem = f"the prompt has {length} tokens, and the generation config's max_length is {limit}"
            raise InputError("too_long", f"{problem}: give max_new_tokens", {"length": length, "max_length": limit})
        return min(request.max_new_tokens, min(limit or 2**53, (self.processor.context or 2**53) + 1) - length)


def _reasoning_arguments(effort: str, turn: Turn) -> dict[str, Any]:
    """OpenAI's `reasoning_effort`, in the template's own terms."""
    arguments = {"reasoning_effort": effort, (turn.reasoning or Reasoning()).switch: effort != "none"}
    known = {name: value for name, value in arguments.items() if name in turn.template.variables}
    if not known and effort != "none":
        raise InputError("invalid_option", f"reasoning_effort is {show(effort)}, and the model has no such setting")
    return known


class Completion:
    """It knows nothing of the decoder. Its owner runs the tokens that `advance` adds, and brings the next logits."""

    def __init__(
        self,
        request: ReplyRequest,
        sampler: Sampler,
        constraint: "Constraint | None",
        transcript: Transcript,
        max_tokens: int,
    ) -> None:
        self.token_ids: list[int] = []
        self.max_tokens = max_tokens
        self.finish_reason: str | None = None
        self._request, self._sampler, self._constraint, self._transcript = request, sampler, constraint, transcript
        self._logprobs: list[Logprob] | None = (
            [] if request.sampling.logprobs or request.sampling.top_logprobs else None
        )
        self._forced: deque[int] = deque()  # tokens that the grammar has accepted, and that are still to be added
        self._parsed: Any = None

    @property
    def is_guessable(self) -> bool:
        """Whether its next token will most likely be the one with the greatest logit, and not its last."""
        chooses_best = self._sampler.logits_needed == 1 or not self._sampler.draws
        return chooses_best and not self._constraint and len(self.token_ids) + 1 < self.max_tokens

    @property
    def logits_needed(self) -> int:
        """How many of the greatest logits `advance` has to see."""
        return sys.maxsize if self._constraint or self._logprobs is not None else self._sampler.logits_needed

    async def advance(self, logits: Array) -> list[TokenEvent]:
        """Add one token or more. Other samples may be given the same `logits`, so they are never changed."""
        events = [await self._add(*await self._choose(logits), logits)]
        # Only the last position's logits come back, so with logprobs the forced tokens take a step each.
        while self._forced and not self.finish_reason and self._logprobs is None:
            events.append(await self._add(self._forced.popleft(), None, logits))
        if self.finish_reason == "stop" and self._request.form.kind == "response_format":
            self._parsed = parse(self._transcript.text, self._request.sampling.response_format)
        return events

    def reply(self, **usage: Any) -> Reply:
        """The finished reply. `usage` has the fields that only the engine knows."""
        assert self.finish_reason
        notes = list(self._request.notes)
        if self._constraint and self._constraint.cut_short:
            notes.append("a string or a list was ended for the model, having taken most of max_new_tokens")
        return Reply(
            text=self._transcript.text,
            token_ids=self.token_ids,
            finish_reason=self.finish_reason,
            logprobs=self._logprobs,
            parsed=self._parsed,
            tool_calls=self._transcript.tool_calls,
            reasoning=self._transcript.reasoning or None,
            notes=notes,
            **usage,
        )

    async def _choose(self, logits: Array) -> tuple[int, str | None]:
        """The next token, and if that is an end token, why the reply ends."""
        constraint, sampler, count = self._constraint, self._sampler, len(self.token_ids)
        if sampler.last_token is not None and count == self.max_tokens - 1 and not constraint:
            return sampler.last_token, "length"
        if sampler.first_token is not None and not count:
            return sampler.first_token, None
        if not constraint:
            token = sampler.choose(logits)
            return token, "stop" if token in sampler.ends else None
        if not constraint.written:
            self._forced += await constraint.forced()
        if self._forced:
            return self._forced.popleft(), None
        token = constraint.choose(sampler.scores(logits), logits, sampler.pick)
        if constraint.ends_with(token):
            return token, "stop"
        constraint.accept(token)
        self._forced += await constraint.forced()
        return token, None

    async def _add(self, token: int, reason: str | None, logits: Array) -> TokenEvent:
        transcript, is_text = self._transcript, not reason
        self.token_ids.append(token)
        self._sampler.add(token)
        if not reason and self._constraint and not self._forced and self._constraint.state.finished:
            reason = "stop"
        elif not reason and len(self.token_ids) >= self.max_tokens:
            reason = "length"
        event = await transcript.add(token, is_text, len(self.token_ids) > self._sampler.min_tokens, reason)
        reason = "stop" if transcript.stopped else reason
        self.finish_reason = "tool_calls" if reason == "stop" and transcript.tool_calls else reason
        if self._logprobs is None:
            return event
        self._logprobs.append(await logprob(logits, token, self._sampler.options.top_logprobs, transcript.spelling))
        return event._replace(logprob=self._logprobs[-1])
