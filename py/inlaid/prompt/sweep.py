"""Placing items by position alone, in one pass that neither goes back nor jumps ahead.

Every occurrence of every target is visited in (start, end) order. An item waits for its first alternative that still
has an occurrence to come; an index target is asked with `start_idx=0` and placed at once. At an occurrence the waiting
item of highest priority decides: one replacement uses it up, or all waiting insertions pile up after it. Nothing may
overlap a replaced span, and a replacement may not overlap an insertion's anchor.
"""

from heapq import heappop, heappush

from inlaid.prompt.problem import Edit, Problem
from inlaid.prompt.search import Symbols
from inlaid.prompt.targets import PromptIndex


def place_by_position(problem: Problem) -> list[Edit]:
    """The edits in writing order."""
    edits: list[Edit] = []
    # Per target with occurrences to come: heaps of the (item, alternative) that wait to replace, and to insert.
    waiting: dict[Symbols, tuple[list[tuple[int, int]], list[tuple[int, int]]]]
    waiting = {target: ([], []) for target, starts in problem.starts.items() if starts}

    def enlist(item: int, first: int) -> None:
        options = problem.options[item]
        for alternative in range(first, len(options)):
            inserts, target = options[alternative]
            if isinstance(target, PromptIndex):
                if (index := problem.position(target, 0)) is not None:
                    edits.append((index, index, index, item, alternative))
                    return
            elif queues := waiting.get(target):
                heappush(queues[inserts], (item, alternative))
                return

    for item in range(len(problem.options)):
        enlist(item, 0)

    occurrences = [
        (start, start + len(target), target, starts[-1])
        for target, starts in problem.starts.items()
        for start in starts
    ]
    occurrences.sort()
    replaced_to = matched_to = 0
    for start, end, target, last_start in occurrences:
        replacing, inserting = waiting[target]
        if replacing and start >= matched_to and not (inserting and inserting[0] < replacing[0]):
            item, alternative = heappop(replacing)
            edits.append((start, end, start, item, alternative))
            replaced_to = matched_to = end
        elif inserting and start >= replaced_to:
            edits += [(end, end, start, item, alternative) for item, alternative in inserting]
            inserting.clear()
            matched_to = max(matched_to, end)
        if start == last_start:
            del waiting[target]
            for item, alternative in replacing + inserting:
                enlist(item, alternative + 1)
    edits.sort()
    return edits
