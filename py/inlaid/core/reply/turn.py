"""What a chat template writes around a reply, and what its special tokens mean within one."""

from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from inlaid.core.family.markup import CallSyntax, Reasoning
from inlaid.core.host.values import Array
from inlaid.core.processor import Processor
from inlaid.core.progress import Progress
from inlaid.core.reply.options import Sampling
from inlaid.core.text.template import Template
from inlaid.core.text.tokenizer import Tokenizer
from inlaid.errors import InputError

_REPLY = "probe0reply"


class Turn(NamedTuple):
    template: Template
    lead: str  # a space, if one comes before the reply's text, as after "Assistant:"
    ends: Set[int]  # the model's end tokens, and the one that closes a turn
    reasoning: Reasoning | None
    syntax: CallSyntax | None

    def starts_reasoning(self, prompt: Array, tokenizer: Tokenizer) -> bool:
        """Whether the prompt's last turn leaves its reasoning open. This goes by ids, which no message can spell."""
        if not self.reasoning:
            return False
        opening = [token["id"] for text, token in tokenizer.added.items() if self.reasoning.opening.startswith(text)]
        closing = [token["id"] for text, token in tokenizer.added.items() if self.reasoning.closing == text]
        places = np.flatnonzero((prompt[:, None] == [*opening, *closing, *self.ends]).any(axis=1))
        return bool(len(places)) and int(prompt[places[-1]]) in opening


async def find_turn(processor: Processor, name: str, ends: Set[int]) -> Turn:
    """Render a reply with the template of this name, and see what stands around it."""
    template, family, tokenizer = await processor.template(name), processor.family, processor.tokenizer
    messages = [{"role": "user", "content": "-"}, {"role": "assistant", "content": _REPLY}]
    options = {"chat_template": name, "add_generation_prompt": False, "cache": False}
    try:
        _, (prepared,) = await processor.prepare([messages], options, Progress(), counting=True)
        before, _, after = str(prepared.prompt.content).rpartition(_REPLY)
    except InputError:  # the model takes one question and no history
        before = after = ""
    gap, *tokens = tokenizer.split(after if before else "")
    closing = {tokenizer.control[text] for text in tokens[:1] if not gap.strip()}

    # Fine-tunes bring the most common markers to any family.
    reasoning = family.reasoning or (Reasoning() if Reasoning().closing in template.source else None)
    syntax = family.call_syntax or (CallSyntax() if CallSyntax().block[0] in template.source else None)
    return Turn(template, " " if before.endswith(" ") else "", closing | set(ends), reasoning, syntax)


class Specials(NamedTuple):
    """What becomes of the special tokens that one reply may have."""

    markers: Sequence[str]  # of reasoning and calls
    hidden: Set[int]  # left out of the text
    barred: Set[int]  # never allowed as constrained text
    ends: Set[int]


def sort_specials(
    tokenizer: Tokenizer, turn: Turn, options: Sampling, markup: Sequence[str], stops: Sequence[str]
) -> Specials:
    """Whatever `skip_special_tokens` says, the parser has to see its markers, and a stop string its tokens."""
    markers = _spelled_in(markup, tokenizer)
    stopping = _spelled_in(stops, tokenizer)
    skipped = tokenizer.special if options.skip_special_tokens else tokenizer.special & {options.forced_bos_token_id}
    controls = tokenizer.spelling.keys() if options.skip_special_tokens else ()
    return Specials(
        list(markers),
        hidden=skipped - {*markers.values(), *stopping.values()},
        barred={*skipped, *controls, *turn.ends} - {*markers.values()},
        ends={*turn.ends, *options.stop_token_ids, *(token for text, token in stopping.items() if text in stops)},
    )


def _spelled_in(texts: Sequence[str], tokenizer: Tokenizer) -> dict[str, int]:
    joined = "\0".join(texts)
    added = tokenizer.added.items() if joined else ()
    return {text: token["id"] for text, token in added if text in joined and not text.isspace()}
