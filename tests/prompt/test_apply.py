from inlaid.prompt import PromptIndex, PromptUpdateDetails, apply_text_matches, apply_token_matches, apply_updates
from prompt.builders import END, START, Tokenizer, input_error, insert, offsets, prefix, replace, updates


def applied(prompt, **modalities):
    rules = updates(**modalities)
    ids, used = apply_token_matches(prompt, rules, None)
    assert all(None not in items for items in used.values())
    assert apply_updates(prompt, rules)[0] == ids
    return ids


def test_a_spare_target_survives():
    assert applied([1, 9, 2, 9, 9], a=[replace([9], [7, 7]), replace([9], [8])]) == [1, 7, 7, 2, 8, 9]


def test_insertions_share_one_anchor():
    assert applied([1, 9, 2, 9], a=[insert([9], [7]), insert([9], [8])]) == [1, 9, 7, 8, 2, 9]


def test_position_decides_and_priority_breaks_ties():
    assert applied([9, 9, 9], a=[replace([9], [7])], b=[replace([9], [8])]) == [7, 8, 9]
    assert applied([6, 5], a=[replace([5], [7])], b=[replace([6], [8])]) == [8, 7]


def test_index_targets():
    assert applied([], a=[insert(START, [7]), insert(START, [8])]) == [7, 8]
    assert applied([1, 2, 3], a=[insert(prefix([1, 2]), [7])], b=[insert(END, [8])]) == [1, 2, 7, 3, 8]
    assert applied([1], a=[replace(prefix([]), [7])]) == [7, 1]


def test_content_is_not_searched():
    assert applied([9, 9, 1], a=[replace([9], [9, 9, 9])]) == [9, 9, 9, 9, 1]


def test_an_earlier_target_of_the_other_mode_is_not_skipped():
    assert applied([1, 9, 2], a=[replace([9], [7])], b=[insert([1], [8])]) == [1, 8, 7, 2]


def test_the_prompt_is_not_duplicated():
    assert applied([1, 9, 2], a=[replace([9], [7])], b=[insert(START, [8])]) == [8, 1, 7, 2]
    assert applied([1, 2, 3], a=[insert([1, 2, 3], [7]), insert([2], [8])]) == [1, 2, 8, 3, 7]


def test_an_index_does_not_carry_the_cursor_past_a_target():
    assert applied([1, 9, 2, 9], a=[replace([9], [7])] * 2, b=[replace(END, [8])]) == [1, 7, 2, 7, 8]


def test_items_keep_their_order_around_another_mode():
    assert applied([9, 5, 9], a=[insert([5], [6])], b=[replace([9], [7]), replace([9], [8])]) == [7, 5, 6, 8]


def test_an_index_inside_a_replaced_span_follows_it():
    assert applied([1, 2, 3], a=[replace([1, 2], [7])], b=[insert(prefix([1]), [8])]) == [7, 8, 3]


def test_an_alternative_is_used_once_the_first_has_run_out():
    either = replace([9], [7]) + replace([5], [8])
    assert apply_token_matches([9, 5], updates(a=[either] * 3), None) == ([7, 8], {"a": [0, 1, None]})


def test_empty_text_matches_and_empty_ids_do_not():
    assert apply_text_matches("ab", updates(a=[replace("", "X")]), None) == ("Xab", {"a": [0]})
    assert apply_token_matches([1], updates(a=[replace([], [7])]), None) == ([1], {"a": [None]})


def test_text_targets_are_literal():
    assert apply_text_matches("ab A. a.", updates(a=[replace("a.", r"\1")]), None)[0] == r"ab A. \1"


def test_ids_can_be_any_integers():
    huge = 2**70
    content = PromptUpdateDetails.select_token_id([-5, 2**63, 2**63 + 1], 2**63)
    rules = updates(a=[replace([-1, huge], content), replace([-1, -2], [huge])])
    ids, found = apply_updates([-1, -2, -1, huge + 1, -1, huge], rules)
    assert ids == [huge, -1, huge + 1, -5, 2**63, 2**63 + 1]
    assert found["a"][0].is_embed.tolist() == [False, True, False]


def test_placeholders_are_recorded_where_they_are_written():
    assert offsets(apply_updates([7, 7, 1, 9], updates(a=[replace([9], [7, 7])]))[1]) == {"a": [(0, 3)]}
    swapped = updates(a=[replace([5], [7]), replace([6], [8, 8])], b=[])
    assert offsets(apply_updates([6, 5], swapped)[1]) == {"a": [(0, 2), (1, 0)]}


def test_results_share_nothing_with_the_inputs():
    prompt, content = [1, 9], [7, 7]
    apply_updates(prompt, updates(a=[replace([9], content)]))[1]["a"][0].tokens.clear()
    apply_updates(prompt, {})[0].clear()
    assert (prompt, content) == ([1, 9], [7, 7])


def test_a_merged_target_is_found_in_the_text():
    tokenizer = Tokenizer("a#", "ab")
    ids, found = apply_updates(tokenizer("**a#b"), updates(a=[replace("#", "**")]), tokenizer)
    assert (ids, offsets(found)) == (tokenizer("**a**b"), {"a": [(0, 3)]})


def test_the_fallback_passes_over_an_adjacent_look_alike():
    tokenizer = Tokenizer("#b")
    ids, found = apply_updates(tokenizer("*#b"), updates(a=[replace("#", "**")]), tokenizer)
    assert (ids, offsets(found)) == (tokenizer("***b"), {"a": [(0, 1)]})


def test_the_fallback_encodes_the_text_as_a_whole():
    class SpaceFirst(Tokenizer):
        def encode(self, text, *, add_special_tokens):
            return super().encode(" " + text, add_special_tokens=add_special_tokens)

    tokenizer = SpaceFirst("a#")
    ids, found = apply_updates([1000, ord("b")], updates(a=[replace([ord("#")], [ord("*")])]), tokenizer)
    assert (ids, offsets(found)) == (tokenizer("a*b"), {"a": [(0, 2)]})


def test_the_fallback_keeps_content_from_merging():
    tokenizer = Tokenizer("a#", "a*")
    ids, found = apply_updates(tokenizer("a#"), updates(a=[replace("#", "**")]), tokenizer)
    assert (ids, offsets(found)) == (list(b"a**"), {"a": [(0, 1)]})


def test_an_unmatched_item_is_an_error_with_both_counts():
    for tokenizer in (None, Tokenizer()):
        error = input_error("placeholder_count", apply_updates, [9], updates(a=[replace([9], [7])] * 3), tokenizer)
        assert error.details == {"modality": "a", "expected": 3, "found": 1, "missing": [1, 2]}
        assert "Expected 3" in str(error) and "found 1" in str(error) and "fewer a tags" in str(error)
    assert "no update" in str(input_error("placeholder_count", apply_updates, [9], updates(a=[[]])))


def test_empty_content_is_an_error():
    error = input_error("placeholder_count", apply_updates, [9, 9], updates(a=[replace([9], []), replace([9], [7])]))
    assert error.details["missing"] == [0] and "empty content" in str(error)


def test_faulty_updates_are_errors():
    input_error("invalid_index", apply_updates, [1], updates(a=[insert(PromptIndex(lambda *_: 2), [7])]))
    short_mask = PromptUpdateDetails([7, 7], lambda tokenizer, full: [True])
    input_error("invalid_mask", apply_updates, [9], updates(a=[replace([9], short_mask)]))
    input_error("tokenizer_required", apply_token_matches, [9], updates(a=[replace("x", [7])]), None)
    input_error("tokenizer_required", apply_text_matches, "x", updates(a=[replace("x", [7])]), None)
