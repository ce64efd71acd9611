"""Slow, obvious statements of vLLM's rules and of ours. They work on ids and share no code with the engine."""

from inlaid.prompt import PromptIndex


def _pending(updates):
    return {(modality, i): alternatives for modality, items in updates.items() for i, alternatives in enumerate(items)}


def _nothing_used(updates):
    return {modality: [None] * len(items) for modality, items in updates.items()}


def _first_match(prompt, target, cursor):
    if isinstance(target, PromptIndex):
        index = target.get_match_index(None, prompt, cursor)
        return None if index is None else (index, index)
    spans = ((start, start + len(target)) for start in range(cursor, len(prompt)))
    return next(((start, end) for start, end in spans if target and prompt[start:end] == target), None)


def count_placed(used):
    return sum(alternative is not None for items in used.values() for alternative in items)


def vllm_apply(prompt, updates):
    """(ids, alternatives used, offsets, whether the cursor went back)"""
    pending, used, offsets = _pending(updates), _nothing_used(updates), {}
    output, cursor, went_back = [], 0, False
    while True:
        mode, candidates = None, []
        for key, alternatives in pending.items():
            for alternative, update in enumerate(alternatives):
                span = _first_match(prompt, update.target, cursor)
                if span and mode in (None, update.mode):
                    mode = update.mode
                    candidates.append((span, key, alternative))
                    break
        if not candidates:
            return output + prompt[cursor:], used, offsets, went_back
        candidates.sort(key=lambda candidate: candidate[0])
        if mode == "replace":
            wide = [candidate for candidate in candidates if candidate[0][0] < candidate[0][1]]
            candidates = [candidate for candidate in candidates if candidate not in wide[1:]]
        for (start, end), key, alternative in candidates:
            output += prompt[cursor : end if mode == "insert" else start]
            offsets[key] = len(output)
            output += pending.pop(key)[alternative].content.full
            used[key[0]][key[1]] = alternative
            went_back |= end < cursor
            cursor = end


def apply_by_position(prompt, updates):
    """(ids, alternatives used, offsets)"""
    pending, used = _pending(updates), _nothing_used(updates)
    priority = list(pending)
    spans = [(start, end) for start in range(len(prompt)) for end in range(start + 1, len(prompt) + 1)]
    writes, removed, anchors = [], set(), set()

    def choice(key, spans_to_come):
        for alternative, update in enumerate(pending[key]):
            if isinstance(update.target, PromptIndex):
                if _first_match(prompt, update.target, 0):
                    return alternative, update
            elif any(prompt[start:end] == update.target for start, end in spans_to_come):
                return alternative, update
        return None, None

    def place(key, alternative, start, end, match_start):
        used[key[0]][key[1]] = alternative
        writes.append((start, end, match_start, priority.index(key), pending.pop(key)[alternative].content.full))

    for step, (start, end) in enumerate([*spans, (0, 0)]):
        here = []
        for key in list(pending):
            alternative, update = choice(key, spans[step:])
            if update and isinstance(update.target, PromptIndex):
                index, _ = _first_match(prompt, update.target, 0)
                place(key, alternative, index, index, index)
            elif update and update.target == prompt[start:end]:
                blocked = removed if update.mode == "insert" else removed | anchors
                if blocked.isdisjoint(range(start, end)):
                    here.append((key, alternative, update.mode))
        if here and here[0][2] == "replace":
            place(*here[0][:2], start, end, start)
            removed.update(range(start, end))
            continue
        for key, alternative, mode in here:
            if mode == "insert":
                place(key, alternative, end, end, start)
                anchors.update(range(start, end))

    output, offsets = [], {}
    for position in range(len(prompt) + 1):
        for start, _, _, rank, content in sorted(writes):
            if start == position:
                offsets[priority[rank]] = len(output)
                output += content
        if position not in removed:
            output += prompt[position : position + 1]
    return output, used, offsets


def our_apply(prompt, updates):
    """(ids, alternatives used, offsets)"""
    *theirs, went_back = vllm_apply(prompt, updates)
    ours = apply_by_position(prompt, updates)
    return ours if went_back or count_placed(ours[1]) > count_placed(theirs[1]) else tuple(theirs)


def scan(prompt, updates, in_order):
    """(modality, item index) to offset: vLLM's scan if `in_order`, else the longest content of any item."""
    found, position = {}, 0
    while position < len(prompt):
        fits = []
        for modality, items in updates.items():
            unfound = [i for i in range(len(items)) if (modality, i) not in found]
            for i in unfound[:1] if in_order else unfound:
                for content in (update.content.full for update in items[i]):
                    if content and prompt[position : position + len(content)] == content:
                        fits.append(((modality, i), len(content)))
        if fits:
            key, length = fits[0] if in_order else max(fits, key=lambda fit: fit[1])
            found[key] = position
        position += length if fits else 1
    return found
