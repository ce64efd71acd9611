"""Which earlier work a request may go on from."""

import numpy as np
import pytest

from inlaid import Model
from inlaid.core.generation.prefix_cache import History
from support.conversations import assistant, png, user

FIRST = [user(png(), "What is the secret?")]
EXCHANGE = {"cache": "exchange", "max_new_tokens": 12, "regex": "[a-z]{40}"}


def history(length, **fields):
    return History("", np.arange(length), **fields)


def test_the_latest_chat_is_kept_however_large_unless_a_bound_is_given(tiny_folder):
    def reused(model, messages):
        return model.generate(messages, max_new_tokens=1).cached_tokens

    one, two = [user("x" * 400)], [user("y" * 400)]
    model = Model.from_pretrained(tiny_folder, cache_bytes=50_000)
    assert [reused(model, chat) > 400 for chat in (one, one, two, two, one)] == [False, True, False, True, False]
    for options in ({"kv_cache_bytes": 50_000}, {"cache_bytes": 0}):
        model = Model.from_pretrained(tiny_folder, **options)
        assert reused(model, one) == reused(model, one) == 0


@pytest.mark.parametrize(
    ("new", "old", "snapshots", "expected"),
    [
        (history(20), history(12), None, 12),
        (history(12), history(20), None, 11),
        (history(20), history(12), {4: {}, 9: {}, 15: {}}, 9),
        (history(20, whole_spans=[range(5, 15)]), history(12, whole_spans=[range(5, 15)]), None, 5),
        (history(20, whole_spans=[range(2, 8)]), history(12, whole_spans=[range(2, 8)]), None, 12),
        (history(20, whole_spans=[range(20)]), history(12, whole_spans=[range(10)]), None, 0),
        (history(20, inputs={"p": np.arange(20)[None]}), history(12, inputs={"p": np.arange(9)[None]}), None, 12),
        (history(20, inputs={"p": np.arange(20)[None]}), history(12, inputs={"p": np.arange(9)[None] % 6}), None, 6),
        (history(20, pictures=[(3, "a"), (8, "b")]), history(12, pictures=[(3, "a"), (8, "c")]), None, 8),
    ],
)
def test_a_prefix_ends_where_its_state_would_differ(new, old, snapshots, expected):
    assert new.reusable(old, snapshots) == expected


def test_an_exchange_is_reused_only_when_all_of_it_is_repeated(tiny_folder):
    model = Model.from_pretrained(tiny_folder, dtype="fp32")
    first = model.generate(FIRST, **EXCHANGE)

    def probe(messages, **options):
        return model.generate(messages, **EXCHANGE | options).cached_tokens

    assert probe(FIRST) == probe([user(png(), "What is the sec")]) == 0
    assert probe([*FIRST, assistant(first.text[:-1]), user("Why?")]) == 0
    assert probe([*FIRST, assistant(first.text[:-1])], continue_final_message=True) == 0
    assert probe([user(png(seed=9), "What is the secret?"), assistant(first.text), user("Why?")]) == 0

    follow_up = [*FIRST, assistant(first.text), user("Why?")]
    assert probe(follow_up, cache=True) == probe(follow_up, cache=False) == 0
    second = model.generate(follow_up, **EXCHANGE)
    assert second.cached_tokens >= first.prompt_tokens and second.encoded_tiles == 0
    assert second.token_ids == model.generate(follow_up, **EXCHANGE | {"cache": False}).token_ids
    assert probe([*FIRST, assistant(first.text), user("Why not?")]) <= first.prompt_tokens + len(first.token_ids)
