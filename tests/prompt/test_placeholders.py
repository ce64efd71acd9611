import numpy as np

from inlaid.prompt import PlaceholderFeaturesInfo, PlaceholderRange, PromptUpdateDetails, find_mm_placeholders
from prompt.builders import Tokenizer, offsets, replace, updates

MASK = np.array([False, True, False, True, True])


def test_a_found_placeholder_has_its_tokens_and_mask():
    tokenizer = Tokenizer()
    rules = updates(a=[replace("#", PromptUpdateDetails.select_text("<*>**", "*"))], b=[replace("#", "absent")])
    found = find_mm_placeholders(tokenizer("hi<*>**"), rules, tokenizer)
    assert found == {"a": [PlaceholderFeaturesInfo("a", 0, 2, tokenizer("<*>**"), MASK)]}
    assert found["a"][0].to_range() == PlaceholderRange(offset=2, length=5, is_embed=MASK)


def test_items_out_of_order_are_found():
    rules = updates(a=[replace([5], [7, 7]), replace([6], [8])])
    assert offsets(find_mm_placeholders([8, 1, 7, 7], rules, None)) == {"a": [(0, 2), (1, 0)]}
    runs = updates(a=[replace([5], [7, 7]), replace([6], [7, 7, 7])])
    assert offsets(find_mm_placeholders([7, 7, 7, 1, 7, 7], runs, None)) == {"a": [(0, 4), (1, 0)]}


def test_empty_content_is_never_found_and_hides_nothing():
    rules = updates(a=[replace([9], []), replace([9], [7])])
    assert offsets(find_mm_placeholders([1, 7], rules, None)) == {"a": [(1, 1)]}


def test_counting_embeddings():
    masked, plain = PlaceholderRange(2, 5, MASK), PlaceholderRange(2, 5)
    assert (masked.get_num_embeds, plain.get_num_embeds) == (3, 5)
    assert masked.embeds_cumsum.tolist() == [0, 1, 1, 2, 3] and plain.embeds_cumsum is None
    assert PlaceholderRange(0, 0, MASK[:0]).get_num_embeds == 0
    for end in range(6):
        for start in range(end + 1):
            assert masked.get_embeds_indices_in_range(start, end) == (MASK[:start].sum(), MASK[:end].sum())
            assert plain.get_embeds_indices_in_range(start, end) == (start, end)


def test_runs_of_embeddings_are_inclusive():
    assert PlaceholderRange(2, 5, MASK).extract_embeds_range() == [(3, 3), (5, 6)]
    assert PlaceholderRange(2, 5, ~MASK).extract_embeds_range() == [(2, 2), (4, 4)]
    assert PlaceholderRange(2, 5, np.zeros(5, bool)).extract_embeds_range() == []
    assert PlaceholderRange(2, 5).extract_embeds_range() == [(2, 6)]


def test_ranges_compare_by_value():
    assert len({PlaceholderRange(2, 5, MASK), PlaceholderRange(2, 5, MASK.copy())}) == 1
    assert PlaceholderRange(2, 5, MASK) != PlaceholderRange(2, 5, ~MASK)
    assert PlaceholderRange(2, 5) != PlaceholderRange(2, 5, np.ones(5, bool))
    assert PlaceholderRange(2, 5) != PlaceholderRange(3, 5)
