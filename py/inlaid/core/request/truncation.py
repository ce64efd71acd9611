"""Drops the oldest whole turns of a conversation until it fits.

The search goes from the newest turn back, and opens a turn's pictures only once its text and all that follows it are
known to fit. Older pictures are therefore never fetched or read, and count against no limit.
"""

from collections.abc import Awaitable, Callable, Sequence

from inlaid.core.media.items import Item, Planner
from inlaid.core.progress import Progress
from inlaid.core.request.call import Call
from inlaid.core.request.messages import Message
from inlaid.core.text.chat import Conversation
from inlaid.core.text.layout import Layout


class Truncation:
    """Fits the conversations of one request into `room` tokens each."""

    def __init__(
        self, call: Call, chats: Sequence[Conversation], planner: Planner, room: int, hashing: bool, progress: Progress
    ) -> None:
        self.call, self.planner, self.room, self.hashing, self.progress = call, planner, room, hashing, progress
        sources = [source for chat in chats for message in chat.messages for source in message.sources]
        # A uuid stands for the last content that the request gives under it, even if that turn is dropped.
        named = call.items([source for source in sources if source.uuid is not None and source.value is not None])
        self._named = {item.alias: item.source for item in named}
        for alias in self._named:
            call.cache.discard(alias)
        self._items = self._bytes = 0  # of the turns that are known to stay

    async def fit(self, chat: Conversation, layout: Layout) -> tuple[list[int], list[Item]]:
        """The messages to drop, and the items of the others. If nothing fits, all but the last turn goes."""
        starts = [0, *chat.turn_starts()]
        last = len(starts) - 1
        opened: dict[int, list[Item]] = {}  # by message
        sizes: dict[int, tuple[int, int]] = {}  # the items and bytes of each opened turn that may yet be dropped
        lengths: dict[tuple[int, int], int] = {}

        def kept(turn: int) -> list[int]:
            return sorted(set(range(len(chat.messages))).difference(chat.before(starts[turn])))

        async def length(turn: int) -> int:
            """The tokens from a turn on, without the items that are not open."""
            if (key := (turn, len(opened))) not in lengths:
                messages = [chat.messages[n] if n in opened else _without_items(chat.messages[n]) for n in kept(turn)]
                items = [item for n in kept(turn) for item in opened.get(n, ())]
                if chat.characters(chat.before(starts[turn])) > self.planner.limits.prompt_characters:
                    return self.room + 1
                with self.progress.stage("layout"):
                    prompt, plans = chat.prompt(messages), [(item.source.modality, item.plan) for item in items]
                    lengths[key] = await layout.overflow(prompt, self.room) or len(
                        (await layout.row(prompt, plans, self.call.request.add_special_tokens)).ids
                    )
            return lengths[key]

        async def fits(turn: int) -> bool:
            return await length(turn) <= self.room

        self._keep(await self._open(chat, kept(last), opened))
        first = await _earliest(fits, 0, last)
        ceiling = await length(first) if first < last else 0
        for turn in reversed(range(first, last)):
            numbers = [n for n in range(starts[turn], starts[turn + 1]) if n not in opened]
            if not any(source for n in numbers for source in chat.messages[n].sources):
                continue
            if ceiling > self.room and not await fits(turn):
                first = turn + 1
                break
            while sizes:
                self._keep(sizes.popitem()[1])
            sizes[turn] = await self._open(chat, numbers, opened)
            ceiling += sum(_most_tokens(item) for n in numbers for item in opened.get(n, ()))
        first = await _earliest(fits, first, last)
        for turn, size in sizes.items():
            if turn >= first:
                self._keep(size)
        return chat.before(starts[first]), [item for n in kept(first) for item in opened.get(n, ())]

    async def _open(self, chat: Conversation, numbers: Sequence[int], opened: dict[int, list[Item]]) -> tuple[int, int]:
        """Open and plan some messages' items, which have the limits to themselves. Gives their number and bytes."""
        opened |= {n: own for n in numbers if (own := self.call.items(list(chat.messages[n].sources)))}
        items = [item for n in numbers for item in opened.get(n, ())]
        limits, opener = self.planner.limits, self.planner.opener
        limits.check("items", len(items), f"the request has {len(items):,} items")
        named = self._named.keys() & {item.alias for item in items}
        opener.bytes_left = limits.file_bytes
        with self.progress.stage("read"):
            await self.planner.open([*items, *self.call.items([self._named[key] for key in named])], self.hashing)
        with self.progress.stage("plan"):
            self.planner.plan(items)
        return len(items), limits.file_bytes - opener.bytes_left

    def _keep(self, size: tuple[int, int]) -> None:
        self._items, self._bytes = self._items + size[0], self._bytes + size[1]
        self.planner.limits.check("items", self._items, f"the turns that are kept have {self._items:,} items or more")
        self.planner.limits.check("file_bytes", self._bytes, f"the turns that are kept have {self._bytes:,} bytes")


async def _earliest(fits: Callable[[int], Awaitable[bool]], low: int, high: int) -> int:
    """The first turn from `low` that fits, or else `high`. It is usually `low` or the next, so those go first."""
    likely = low + 2
    while low < high:
        trial = low if low < likely else (low + high) // 2
        low, high = (low, trial) if await fits(trial) else (trial + 1, high)
    return low


def _without_items(message: Message) -> Message:
    return message._replace(content=[part for part in message.content if isinstance(part, str)])


def _most_tokens(item: Item) -> int:
    """A generous guess, which saves laying out a prompt that is far from full. It never decides what is dropped."""
    pieces = item.plan.text.split(item.plan.embed)
    return len(pieces) + len("".join(pieces).encode()) + 16
