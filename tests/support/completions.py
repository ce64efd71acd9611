"""Writes replies from logits that a test supplies, with no model."""

import numpy as np

from inlaid import Processor
from inlaid.core.progress import Progress
from inlaid.core.reply.completion import Completions
from inlaid.native.sync import run_sync
from support.conversations import user

USAGE = {"prompt_tokens": 0, "cached_tokens": 0, "encoded_tiles": 0, "dropped": [], "timings": {}, "device": "cpu"}


class Writer:
    """After each reply, `events` are its tokens' and `steps` is how often the decoder would have run."""

    def __init__(self, folder):
        self.processor = Processor.from_pretrained(folder)._core
        self.tokenizer, self.completions = self.processor.tokenizer, Completions(self.processor)

    def start(self, messages=None, prompt=None, **options):
        asked, rest = run_sync(self.completions.read(options))
        call, (prepared,) = run_sync(self.processor.prepare([messages or [user("Hi")]], rest, Progress()))
        self.prompt = prepared.row.ids if prompt is None else np.array(prompt)
        return run_sync(self.completions.start(asked, call, self.prompt))

    def write(self, logits, **options):
        """`logits` takes the reply's ids so far."""
        completion, self.events, self.steps = self.start(**options), [], 0
        while not completion.finish_reason:
            given = logits(list(completion.token_ids))
            given.flags.writeable = False
            self.events += run_sync(completion.advance(given))
            self.steps += 1
        reply = completion.reply(**USAGE)
        assert [event.id for event in self.events] == reply.token_ids
        assert "".join(event.text for event in self.events) == reply.text
        assert "".join(event.reasoning for event in self.events) == (reply.reasoning or "")
        return reply

    def recite(self, ids, **options):
        """The model writes `ids`, and then its end token."""
        script = [*ids, min(self.completions.defaults.ends)]

        def logits(written):
            return (np.arange(self.tokenizer.size) == script[min(len(written), len(ids))]).astype(np.float32)

        return self.write(logits, **{"max_new_tokens": len(script)} | options)

    def babble(self, draw, spread=3.0, **options):
        """The model's logits are noise from the generator `draw`."""
        return self.write(lambda _: spread * draw.standard_normal(self.tokenizer.size, np.float32), **options)
