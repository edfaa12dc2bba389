"""Choosing what a wait, a result or a push carries. A look changes nothing.

Each reads only the gaps in the read positions, and only as far as its budget reaches. The rest is
counted.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from heapq import merge
from itertools import islice
from typing import Protocol

from agent_rooms.core.attention import Attention, Found, Look, Stretch
from agent_rooms.core.message import Message
from agent_rooms.core.names import ALL
from agent_rooms.core.position import LANES, Lane, Stage
from agent_rooms.core.selection import STOPPED, Selection, by, to
from agent_rooms.core.words.quoting import BUDGET, MAX_PUSH, cost

# A backlog that fits in this many posts is replayed in order. A larger one is summed up.
REPLAYED_POSTS = 4
# Enough of the talk to follow a mention; the history has the rest.
CONTEXT = 5
# How many mentions a result lists before it only counts them, and how many it names by number.
LISTED = 10
_NUMBERED = 100
# Characters of unread mentions that the result of another call may bring along.
_ALONG = 4_000

_FIRST: tuple[Lane, ...] = ("mentions", "stopped")


class Files(Protocol):
    def is_paused(self, room: str) -> bool: ...

    def select(self, stretch: Stretch, wanted: Selection, newest_first: bool) -> Iterator[Message]:
        """Lazily, so that a look that stops early reads no more."""

    def count(self, stretch: Stretch, wanted: Selection) -> int: ...

    def is_early(self, result: Message, until: int) -> bool:
        """Whether this ends one holder's part in the agent's task, which others still owe."""

    def is_moot(self, message: Message) -> bool:
        """Whether this opened a task for the agent, which it can no longer finish."""


class Looker:
    """One look, at rooms whose newest `at` values are `heads`."""

    def __init__(self, attention: Attention, files: Files, heads: Mapping[str, int]) -> None:
        self._attention = attention
        self._files = files
        self._all_heads = {r: at for r, at in heads.items() if attention.badge.is_in(r)}
        self._heads = {r: at for r, at in self._all_heads.items() if not files.is_paused(r)}
        self._look = Look(heads=self._heads)
        you = attention.you
        self._lanes: dict[Lane, Selection] = {
            "mentions": Selection((to(you), to(ALL)), (by(you), STOPPED)),
            "talk": Selection(none_of=(to(you), to(ALL), by(you), STOPPED)),
            "stopped": Selection((STOPPED,), (by(you),)),
        }

    def unread(self, *, repeats: bool, trust_pushes: bool) -> Look:
        """For a wait: the newest mentions, and then talk from its start."""
        look, first = self._look, self._gaps("seen", _FIRST)
        talk = [self._gaps("seen", ["talk"], self._rooms(loud)) for loud in (True, False)]
        spared = []

        def offered() -> Iterator[Found]:
            for stretches in (first, *talk):
                for found in self._scan(stretches, newest_first=stretches is first):
                    if len(look.named) == _NUMBERED:
                        return
                    if found.repeat and not repeats:
                        spared.append(found)
                    elif trust_pushes and self._attention.surely_got(found.message):
                        look.named.append(found)
                    else:
                        yield found

        taken, complete = _fill(offered(), BUDGET)
        if not complete or len(look.named) == _NUMBERED:
            total = self._count([*first, *talk[0], *talk[1]])
            look.more = max(0, total - len(taken) - len(look.named) - len(spared))
        look.whole, look.named = _in_order(taken), _in_order(look.named)
        look.wakes = any(self._wakes(found) for found in look.whole + look.named)
        return look

    def answer(self, question: Message) -> Look:
        """For a question that waits. The answer to a task is all its results."""
        look, room = self._look, question.room
        later = Stretch(room, "talk", question.at, self._heads.get(room, 0))
        for message in self._files.select(later, Selection(), False):
            if message.answers(question) and not self._attention.is_stopped(message):
                look.whole.append(self._attention.alone(message))
                if not self._files.is_early(message, message.at):
                    look.wakes = True
                    return look
        return Look()

    def due(self, *, talk: bool, spare_repeats: bool, held: bool) -> Look:
        """For a push. Without `talk` only mentions wake. What was `held` should be one push."""
        look, loud = self._look, self._rooms(True) if talk else []
        first, chatter = self._gaps("pushed", _FIRST), self._gaps("pushed", ["talk"], loud)

        def waking(stretches: list[Stretch], newest_first: bool = False) -> Iterator[Found]:
            for found in self._scan(stretches, newest_first=newest_first):
                if not self._concerns(found):
                    look.summed.append(found.stretch)
                elif self._wakes(found) and not (found.repeat and spare_repeats):
                    yield found

        replay = BUDGET if held else REPLAYED_POSTS * BUDGET
        taken, complete = _fill(waking(first + chatter), MAX_PUSH if held else replay, _push_cost)
        in_full = loud if complete else []
        if not complete:
            taken, complete = _fill(waking(first), replay, _push_cost)
        look.whole = _fill(taken if complete else waking(first, True), BUDGET, _push_cost)[0]
        look.cut = complete and len(look.whole) < len(taken)
        if not complete:
            look.whole = _in_order(look.whole)
            look.more = max(0, self._count(first) - len(look.whole))
            look.summed += first
        rooms = {message.room for message in look.messages}.union(loud).difference(in_full)
        self._sum_up(rooms, CONTEXT)
        look.wakes = bool(look.whole or look.talk)
        return look

    def context(self) -> Look:
        """For the user's next prompt: the talk that woke nobody."""
        self._sum_up(self._rooms(False), 2 * CONTEXT)
        return self._look

    def passed(self, after: int) -> Look:
        """For a send, or a page of history: the room's unread mentions since `after`."""
        look = self._look

        def unproven() -> Iterator[Found]:
            stretches = self._gaps("seen", _FIRST, after=dict.fromkeys(self._heads, after))
            for found in islice(self._scan(stretches, newest_first=True), _NUMBERED):
                # A task that went to another is passed too, or each would leave a gap for ever.
                if found.message.is_for(self._attention.you) and not self._is_early(found):
                    if self._attention.surely_got(found.message):
                        look.named.insert(0, found)
                    elif cost(found.message) <= _ALONG:
                        yield found

        look.whole = _in_order(_fill(unproven(), _ALONG)[0])
        return look

    def unnamed(self) -> Look:
        """For the end of any result: the unread mentions that none has named yet."""
        stretches = self._gaps("seen", ["mentions"], after=self._attention.named)
        found = (f for f in self._scan(stretches, newest_first=True) if self._wakes(f))
        newest = list(islice(found, LISTED + 1))
        self._look.named, self._look.more = _in_order(newest[:LISTED]), len(newest[LISTED:])
        return self._look

    def missed(self) -> Look:
        """For a registration: the newest unread mentions, held ones too, and how many there are."""
        heads, gaps = self._all_heads.items(), self._attention.gaps
        free = [gap for r, at in heads for gap in gaps("seen", r, "mentions", 0, at)]
        held = [gap for r, at in heads for gap in gaps("seen", r, "stopped", 0, at)]
        found = list(islice(self._scan(free, newest_first=True), LISTED))
        total = self._count(free) if len(found) == LISTED else len(found)
        for stopped in islice(self._scan(held, newest_first=True), _NUMBERED):
            if stopped.message.is_for(self._attention.you):
                found.append(stopped)
                total += 1
        self._look.named = _in_order(found)[-LISTED:]
        self._look.more = total - len(self._look.named)
        return self._look

    def backlog(self) -> Look:
        """For a skip: how many messages it would give up."""
        self._look.more = self._count(self._gaps("seen", LANES))
        return self._look

    def counts(self) -> dict[str, int]:
        """How many messages are unread in each room, held ones too."""
        gaps = self._attention.gaps
        return {
            room: self._count(gap for lane in LANES for gap in gaps("seen", room, lane, 0, at))
            for room, at in self._all_heads.items()
        }

    def _rooms(self, loud: bool) -> list[str]:
        place = self._attention.badge.place
        return [room for room in self._heads if (place(room).notify == "all") == loud]

    def _concerns(self, found: Found) -> bool:
        badge, message = self._attention.badge, found.message
        hears_all = badge.place(message.room).notify == "all"
        return badge.is_woken_by(message) and (hears_all or not found.moot)

    def _wakes(self, found: Found) -> bool:
        return self._concerns(found) and not self._is_early(found)

    def _is_early(self, found: Found) -> bool:
        return self._files.is_early(found.message, self._heads[found.message.room])

    def _gaps(
        self,
        stage: Stage,
        lanes: Sequence[Lane],
        rooms: Iterable[str] | None = None,
        after: Mapping[str, int] = {},
    ) -> list[Stretch]:
        attention = self._attention
        return [
            gap
            for room in (self._heads if rooms is None else rooms)
            for lane in lanes
            for gap in attention.gaps(
                stage,
                room,
                lane,
                after.get(room, 0),
                attention.bound(room, lane, self._heads[room]),
            )
        ]

    def _count(self, stretches: Iterable[Stretch]) -> int:
        return sum(self._files.count(stretch, self._lanes[stretch.lane]) for stretch in stretches)

    def _scan(self, stretches: list[Stretch], *, newest_first: bool) -> Iterator[Found]:
        scans = (self._scan_one(stretch, newest_first) for stretch in stretches)
        return merge(*scans, key=lambda found: found.message.at, reverse=newest_first)

    def _scan_one(self, stretch: Stretch, newest_first: bool) -> Iterator[Found]:
        room, lane, after, until = stretch.room, stretch.lane, stretch.after, stretch.until
        for message in self._files.select(stretch, self._lanes[lane], newest_first):
            if not after < message.at <= until:
                continue  # Its file is damaged, or a copy. It could never be marked as seen.
            if newest_first:
                own, until = Stretch(room, lane, message.at - 1, until), message.at - 1
            else:
                own, after = Stretch(room, lane, after, message.at), message.at
            repeat = (room, message.at) in self._attention.doubted
            yield Found(message, own, repeat, self._files.is_moot(message))
        self._look.empty.append(Stretch(room, lane, after, until))

    def _sum_up(self, rooms: Iterable[str], shown: int) -> None:
        stretches = self._gaps("pushed", ["talk"], rooms)
        newest = [f.message for f in islice(self._scan(stretches, newest_first=True), shown)]
        self._look.context = newest[::-1]
        self._look.talk = self._count(stretches) if len(newest) == shown else len(newest)
        self._look.summed += stretches


def only_due(attention: Attention, message: Message) -> Look | None:
    """The push for a message that has just arrived, if no file needs to be read for it."""
    room, found = message.room, attention.alone(message)
    unpushed = [g for lane in LANES for g in attention.gaps("pushed", room, lane, 0, message.at)]
    plain = unpushed == [found.stretch] and message.step != "done" and not found.repeat
    return Look([found], wakes=True) if plain else None


def _push_cost(message: Message) -> int:
    return cost(message, MAX_PUSH)


def _fill(
    offered: Iterable[Found], budget: int, size: Callable[[Message], int] = cost
) -> tuple[list[Found], bool]:
    """As many as fit, and whether that was all. The first always fits."""
    taken: list[Found] = []
    for found in offered:
        budget -= size(found.message)
        if taken and budget < 0:
            return taken, False
        taken.append(found)
    return taken, True


def _in_order(found: Iterable[Found]) -> list[Found]:
    return sorted(found, key=lambda each: each.message.at)
