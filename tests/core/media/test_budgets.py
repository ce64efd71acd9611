"""Token budgets, the length limit and truncation."""

import random

from support.conversations import assert_same, assistant, noise, png, refusal, turn, user


def test_a_budget_takes_the_most_detailed_plan_within_it(smolvlm):
    draw = random.Random(0)

    def tokens(picture, **options):
        return smolvlm([user(picture)], pixels=False, **options).placeholders["image"][0].get_num_embeds

    for _ in range(25):
        picture, budget = noise(draw.randint(1, 200), draw.randint(1, 200)), draw.randint(64, 1200)
        choices = [tokens(picture, size={"longest_edge": edge}) for edge in (512, 1024, 1536, 2048)]
        assert tokens(picture, max_image_tokens=budget) == max(count for count in choices if count <= budget)


def test_a_budget_below_the_minimum_says_what_that_is(smolvlm):
    error = refusal("budget_too_small", smolvlm, [user(png())], max_image_tokens=63)
    assert error.details == {"budget": 63, "minimum": 64}


def test_low_detail_applies_to_its_own_picture(smolvlm):
    inputs = smolvlm([user({"type": "image", "image": png(), "detail": "low"}, png())], pixels=False)
    assert [span.get_num_embeds for span in inputs.placeholders["image"]] == [64, 832]


CHAT = [
    turn("system", "Be brief."),
    user(png(seed=1), "One"),
    assistant("1"),
    user(png(seed=2), "Two"),
    user("and more"),
    assistant("2"),
    user(png(seed=3), "Three"),
]


def test_too_long_is_an_error_with_both_numbers(tiny):
    length = tiny.count(CHAT)
    assert tiny(CHAT, max_length=length).dropped == []
    error = refusal("too_long", tiny, CHAT, max_length=length - 1)
    assert str(length) in error.message and str(length - 1) in error.message
    assert refusal("too_long", tiny, [user("x" * 5000)]).details["max_length"] == 4096
    assert tiny.count([user("x" * 5000)]) > 5000


def test_truncation_drops_the_oldest_whole_turns_and_keeps_the_system_turn(tiny):
    choices = [
        (dropped, [m for n, m in enumerate(CHAT) if n not in dropped]) for dropped in ([], [1, 2], [1, 2, 3, 4, 5])
    ]
    lengths = [tiny.count(kept) for _, kept in choices]
    for limit in range(lengths[-1], lengths[0] + 2, 5):
        dropped, kept = next(choice for choice, length in zip(choices, lengths, strict=True) if length <= limit)
        inputs = tiny(CHAT, max_length=limit, truncation=True)
        assert inputs.dropped == dropped
        assert_same(inputs, tiny(kept))
        assert tiny.count(CHAT, max_length=limit, truncation=True) == inputs["input_ids"].shape[1]
    refusal("too_long", tiny, CHAT, max_length=lengths[-1] - 1, truncation=True)
