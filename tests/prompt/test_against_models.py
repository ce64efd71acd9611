"""Random requests over a tiny alphabet, so that targets overlap, repeat and run out."""

import random

from inlaid.prompt import (
    PromptIndex,
    apply_text_matches,
    apply_token_matches,
    apply_updates,
    find_mm_placeholders,
    iter_token_matches,
)
from inlaid.prompt.search import find_all
from prompt import models
from prompt.builders import END, START, Tokenizer, insert, prefix, replace, updates

AT_CURSOR = PromptIndex(lambda tokenizer, prompt, start_idx=0: start_idx)
AT_ODD_CURSOR = PromptIndex(lambda tokenizer, prompt, start_idx=0: start_idx if start_idx % 2 else None)


def symbols(rng, shortest, longest, alphabet=(1, 2, 3)):
    return rng.choices(alphabet, k=rng.randint(shortest, longest))


def requests(seed, count, empty_targets=True):
    """Every content is one id of its own, from 100 up, so that an output shows what was written where."""
    rng = random.Random(seed)
    for _ in range(count):
        kinds = rng.choice([[replace], [insert], [replace, insert], [replace, replace, insert]])
        targets = [symbols(rng, 1, rng.choice([1, 1, 2, 3])) for _ in range(4)]
        if rng.random() < 0.5:
            odd_ones = [START, END, prefix(symbols(rng, 0, 2)), AT_CURSOR, AT_ODD_CURSOR] + [[]] * empty_targets
            targets += rng.sample(odd_ones, 2)
        most_alternatives, contents = rng.choice([1, 1, 3]), iter(range(100, 200))
        modalities = {modality: [[] for _ in range(rng.randint(0, 3))] for modality in "abc"[: rng.randint(1, 3)]}
        for item in (item for items in modalities.values() for item in items):
            for _ in range(rng.randint(1, most_alternatives)):
                item += rng.choice(kinds)(rng.choice(targets), [next(contents)])
        yield symbols(rng, 0, 10), updates(**modalities)


def by_item(placeholders):
    return {(p.modality, p.item_idx): p.start_idx for found in placeholders.values() for p in found}


def test_results_equal_vllms_unless_it_duplicates_or_loses_something():
    compared = 0
    for prompt, rules in requests(1, 4000):
        ids, used, _, went_back = models.vllm_apply(prompt, rules)
        ours = apply_token_matches(prompt, rules, None)
        if not went_back and models.count_placed(ours[1]) <= models.count_placed(used):
            assert ours == (ids, used), (prompt, rules)
            compared += 1
    assert 2000 < compared < 3900  # Both sound and defective cases came up.


def test_results_follow_our_rules():
    for prompt, rules in requests(2, 2000):
        ids, used, offsets = models.our_apply(prompt, rules)
        assert apply_token_matches(prompt, rules, None) == (ids, used), (prompt, rules)
        if len(offsets) == sum(map(len, rules.values())):
            written, placeholders = apply_updates(prompt, rules)
            assert (written, by_item(placeholders)) == (ids, offsets), (prompt, rules)


def test_undoing_the_updates_gives_the_prompt_back():
    for prompt, rules in requests(3, 2000):
        ids, used = apply_token_matches(prompt, rules, None)
        chosen = [rules[m][i][a] for m, items in used.items() for i, a in enumerate(items) if a is not None]
        removed = {
            update.content.full[0]: update.target if update.mode == "replace" and type(update.target) is list else []
            for update in chosen
        }
        assert sorted(id_ for id_ in ids if id_ >= 100) == sorted(removed)
        assert [original for id_ in ids for original in removed.get(id_, [id_])] == prompt, (prompt, rules)


def test_text_and_ids_agree():
    tokenizer = Tokenizer()
    for prompt, rules in requests(4, 1500, empty_targets=False):
        text, used = apply_text_matches("".join(map(chr, prompt)), rules, tokenizer)
        assert (tokenizer(text), used) == apply_token_matches(prompt, rules, None), (prompt, rules)


def test_finding_placeholders_equals_vllms_scan_unless_that_loses_items():
    rng, rescued = random.Random(5), 0
    for _ in range(1500):
        modalities = {modality: [[] for _ in range(rng.randint(0, 3))] for modality in "ab"}
        for item in (item for items in modalities.values() for item in items):
            for _ in range(rng.choice([1, 1, 2])):
                item += replace([9], symbols(rng, 0, 3, (7, 8)))
        rules = updates(**modalities)
        # Some long gaps, to cross the edge of the scan's window.
        gap = [0] * rng.choice([0] * 9 + [rng.randint(115, 130)])
        prompt = symbols(rng, 0, 6, (1, 7, 8)) + gap + symbols(rng, 0, 10, (7, 8))
        theirs, any_order = models.scan(prompt, rules, in_order=True), models.scan(prompt, rules, in_order=False)
        rescued += len(any_order) > len(theirs)
        assert by_item(find_mm_placeholders(prompt, rules, None)) == max(theirs, any_order, key=len), (prompt, rules)
    assert rescued > 100


def test_search_finds_what_plain_comparison_finds():
    rng = random.Random(6)
    for _ in range(1000):
        prompt = symbols(rng, 0, 30, (1, 2))
        patterns = {tuple(symbols(rng, 1, 6, (1, 2))) for _ in range(rng.randint(1, 6))}
        expected = {p: [i for i in range(len(prompt)) if tuple(prompt[i : i + len(p)]) == p] for p in patterns}
        assert find_all(tuple(prompt), patterns) == expected

        pattern, cursor = min(patterns), rng.randint(0, 5)
        matches, disjoint = list(iter_token_matches(prompt, list(pattern), start_idx=cursor)), []
        for start in expected[pattern]:
            if start >= cursor:
                cursor = start + len(pattern)
                disjoint.append((start, cursor))
        assert matches == disjoint


def test_search_in_long_prompts_tells_apart_symbols_with_equal_low_bits():
    rng = random.Random(7)
    ids = [1, 2, 1 + 2**16, 2 - 2**16, -1, 2**40 + 1]
    for alphabet, join in ((ids, tuple), ([*ids, 2**70], tuple), ("ab\U00010061\ud800é", "".join)):
        for longest in (1, 3):
            prompt = join(rng.choices(alphabet, k=2000))
            patterns = {join([first, *symbols(rng, 0, longest - 1, alphabet)]) for first in alphabet[1::2] * 3}
            expected = {p: [i for i in range(len(prompt)) if prompt[i : i + len(p)] == p] for p in patterns}
            assert find_all(prompt, patterns) == expected
