"""A folder that the first release exported, in format 1, gives the tokens that the first release gave."""

from support.conversations import assistant, png, user
from support.paths import ROOT

FIRST = [user(png(seed=1), "Hi")]
SECOND = [*FIRST, assistant("Fine"), user("More")]
TOKENS = (
    [51, 112, 250, 239, 51, 122, 56, 147, 79, 65, 56, 150],
    [34, 253, 120, 46, 256, 207, 18, 136, 110, 39, 15, 52],
)


def test_format_1_gives_the_same_tokens(runtime):
    model = runtime.model(ROOT / "tests/data/format-1")
    first, second = (model.generate(messages, max_new_tokens=12) for messages in (FIRST, SECOND))
    assert (first.token_ids, second.token_ids) == TOKENS
    assert second.cached_tokens >= first.prompt_tokens
