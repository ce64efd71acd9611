from dataclasses import FrozenInstanceError

from inlaid.prompt import (
    PromptInsertion,
    PromptReplacement,
    PromptUpdateDetails,
    UpdateMode,
    full_groupby_modality,
    iter_token_matches,
    replace_token_matches,
)
from prompt.builders import END, START, Tokenizer, input_error, prefix


def test_resolving_evaluates_functions_of_the_item_index():
    update = PromptReplacement(modality="a", target=lambda i: f"<{i}>", replacement=lambda i: [7] * i).resolve(2)
    assert (update.modality, update.item_idx, update.mode, update.target) == ("a", 2, "replace", "<2>")
    assert update.content == PromptUpdateDetails.from_seq([7, 7]) == PromptUpdateDetails[list[int]]([7, 7])
    assert PromptInsertion(modality="a", target=START, insertion="x").resolve(0).mode is UpdateMode.INSERT


def test_a_resolved_update_changes_only_by_copying():
    update = PromptInsertion("a", [1], [7]).resolve(0)
    assert update.with_target([2]).with_content([8]) == PromptInsertion("a", [2], [8]).resolve(0)
    try:
        update.target = [3]
    except FrozenInstanceError:
        assert (update.target, update.content.full) == ([1], [7])
    else:
        raise AssertionError("the update was changed")


def test_targets_are_converted_to_the_prompts_form():
    tokenizer = Tokenizer()
    for target in ("aa", tokenizer("aa")):
        update = PromptReplacement("a", target, "").resolve(0)
        assert list(update.iter_text_matches("aaaaa", tokenizer)) == [(0, 2), (2, 4)]
        assert list(update.iter_token_matches(tokenizer("aaaaa"), tokenizer, start_idx=1)) == [(1, 3), (3, 5)]


def test_zero_width_matches():
    def matches(target, prompt, start_idx=0):
        update = PromptInsertion("a", target, "").resolve(0)
        return [match.end_idx for match in update.iter_matches(prompt, Tokenizer(), start_idx=start_idx)]

    assert (matches(START, "ab", 1), matches(END, "ab", 1), matches(END, [])) == ([0], [2], [0])
    assert matches(prefix("a"), [97, 98]) == matches(prefix([97]), "ab") == [1]
    assert matches(prefix("b"), "ab") == matches(prefix("a"), "ab", 1) == []
    assert (matches("", "ab", 1), matches([], [1])) == ([1, 2], [])


def test_conversions_are_memoised():
    tokenizer, update = Tokenizer(), PromptReplacement("a", "a", "").resolve(0)
    for _ in range(3):
        assert list(update.iter_matches([97], tokenizer)) == [(0, 1)]
    assert tokenizer.calls == 1


def test_masks_select_by_membership():
    def mask(details):
        return details.is_embed(Tokenizer(), details.full).tolist()

    assert mask(PromptUpdateDetails.select_text("b-a", "ab")) == [True, False, True]
    assert mask(PromptUpdateDetails.select_token_id("ab", 98)) == [False, True]
    assert mask(PromptUpdateDetails.select_token_ids([1, 2, 3], [3, 1])) == [True, False, True]
    assert mask(PromptUpdateDetails.select_token_id([], 1)) == []


def test_replacing_every_match():
    assert replace_token_matches([1, 1, 1, 2], [1, 1], [1, 1, 1]) == [1, 1, 1, 1, 2]
    assert replace_token_matches([1, 2], [], [7]) == [1, 2]
    input_error("invalid_index", list, iter_token_matches([1], [1], start_idx=-1))


def test_grouping_keeps_the_order_of_first_appearance():
    b0, a0, b1 = (PromptInsertion(modality, START, [7]) for modality in "bab")
    assert list(full_groupby_modality([b0, a0, b1])) == [("b", [b0, b1]), ("a", [a0])]
