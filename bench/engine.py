"""Times the prompt engine as prompts and item counts grow together: python bench/engine.py"""

import time
from functools import partial

from inlaid.prompt import (
    PromptIndexTargets,
    PromptInsertion,
    PromptReplacement,
    apply_text_matches,
    apply_token_matches,
    apply_updates,
    find_mm_placeholders,
)

ITEM_COUNTS = (100, 1_000, 10_000)
TOKENS_PER_ITEM = 100
CONTENT_LENGTH = 16
REPEATS = 5

# Layout name to item i's target. Every id is also a code point, so that the same request exists as text.
TARGETS = {
    "one target": lambda i: [9],
    "distinct targets": lambda i: [1000 + i],
    "shared first token": lambda i: [9, 1000 + i // 100, 2000 + i % 100],
    "with an insertion": lambda i: [9],
}


def as_text(ids):
    return "".join(map(chr, ids))


def make_updates(layout, items, form):
    rule = PromptReplacement("image", lambda i: form(TARGETS[layout](i)), form([7] * CONTENT_LENGTH))
    updates = {"image": [[rule.resolve(i)] for i in range(items)]}
    if layout == "with an insertion":
        updates["audio"] = [[PromptInsertion("audio", PromptIndexTargets.end(), form([8])).resolve(0)]]
    return updates


def make_calls(layout, items):
    prompt = []
    for i in range(items):
        target = TARGETS[layout](i)
        prompt += [*range(100, 100 + TOKENS_PER_ITEM - len(target)), *target]
    updates = make_updates(layout, items, list)
    return [
        partial(apply_token_matches, prompt, updates, None),
        partial(apply_text_matches, as_text(prompt), make_updates(layout, items, as_text), None),
        partial(find_mm_placeholders, apply_updates(prompt, updates)[0], updates, None),
        partial(apply_updates, prompt, updates),
    ]


def milliseconds(call):
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1000


def main():
    print(f"Best of {REPEATS} in ms, with {TOKENS_PER_ITEM} prompt tokens per item")
    print(f"{'':44}" + "".join(f"{f'{items:,} items':>14}" for items in ITEM_COUNTS))
    for layout in TARGETS:
        for calls in zip(*(make_calls(layout, items) for items in ITEM_COUNTS), strict=True):
            times = (min(milliseconds(call) for _ in range(REPEATS)) for call in calls)
            print(f"{layout:22}{calls[0].func.__name__:22}" + "".join(f"{best:14.2f}" for best in times))


if __name__ == "__main__":
    main()
