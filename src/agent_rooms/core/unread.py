"""Choosing what one wait returns: mentions first, within a budget, and nothing passed over."""

from collections import deque
from collections.abc import Callable, Iterable

from attrs import frozen

from agent_rooms.core.badge import Badge, Place
from agent_rooms.core.message import Message
from agent_rooms.core.words.listings import BUDGET
from agent_rooms.core.words.quoting import cost


@frozen
class Batch:
    messages: tuple[Message, ...]
    # How many unread messages did not fit.
    more: int
    # Whether anything unread is worth a model turn.
    wakes: bool
    # For each room, the `at` up to which nothing is left once `messages` are read.
    complete_until: dict[str, int]
    withheld: tuple[Message, ...]

    def applied_to(self, room: str, place: Place) -> Place:
        for message in self.messages:
            if message.room == room:
                place = place.having_seen(message.at)
        skipping = [*place.skipped, *(m.at for m in self.withheld if m.room == room)]
        return place.read_up_to(self.complete_until.get(room, 0), skipping)


def choose(
    badge: Badge, candidates: Iterable[Message], is_withheld: Callable[[Message], bool]
) -> Batch:
    """`candidates` come oldest first, and may be any number: memory stays within the budget."""
    mentions, others = _Shelf(), _Shelf()
    withheld: deque[Message] = deque(maxlen=50)
    newest: dict[str, int] = {}
    first_left: dict[str, int] = {}
    total, wakes = 0, False
    for message in candidates:
        newest[message.room] = message.at
        if message.is_from(badge.name) or badge.place(message.room).has_read(message.at):
            continue
        if is_withheld(message):
            withheld.append(message)
            continue
        total += 1
        wakes = wakes or badge.is_woken_by(message)
        if not (mentions if message.is_for(badge.name) else others).take(message):
            first_left.setdefault(message.room, message.at)
    for message in others.messages:
        if not mentions.take(message):
            first_left[message.room] = min(message.at, first_left.get(message.room, message.at))
    return Batch(
        tuple(mentions.messages),
        total - len(mentions.messages),
        wakes,
        newest | {room: at - 1 for room, at in first_left.items()},
        tuple(withheld),
    )


class _Shelf:
    """Takes messages until one does not fit. The first always fits."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._size = 0

    def take(self, message: Message) -> bool:
        if self._size <= BUDGET:
            self._size += cost(message)
        if self.messages and self._size > BUDGET:
            return False
        self.messages.append(message)
        return True
