"""An agent's undelivered messages, found by applying its read positions to the stored rooms.

A `Backlog` modifies neither, so it can run in a thread. `pushing.py` and `showing.py` read it only
up to their character budgets, and count the rest.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import merge
from typing import Protocol

from agent_rooms.common.text import MAX_TEXT
from agent_rooms.delivery.position import Category, Range, ReadStage
from agent_rooms.delivery.read_state import Pending, ReadState
from agent_rooms.delivery.waking import NO_NEWS, TaskNews, is_woken_by
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import ALL
from agent_rooms.messages.quoting import cost, cost_of_news
from agent_rooms.messages.tags import (
    HISTORY,
    NOTICE,
    STOPPED,
    TASK,
    UNCHECKED,
    USER,
    Selection,
    by,
    to,
)
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.tasks.book import TaskBook

# These are delivered before talk.
URGENT_CATEGORIES: tuple[Category, ...] = ("mentions", "stopped")

# The book of each task that has been looked up, by room, `until` and `seq`. A queue shares one.
Books = dict[tuple[str, int, int | None], TaskBook]


class Files(Protocol):
    def is_paused(self, room: str) -> bool: ...

    def select(self, within: Range, wanted: Selection, newest_first: bool) -> Iterator[Message]:
        """Yield lazily, so that a caller that stops early reads no further files."""

    def count(self, within: Range, wanted: Selection) -> int: ...

    def news(self, message: Message, record: AgentRecord, until: int, books: Books) -> TaskNews:
        """Return what a task, step or notice meant for the agent as of `until`."""


class Backlog:
    def __init__(self, read_state: ReadState, files: Files, heads: Mapping[str, int]) -> None:
        """`heads` says how far to read in each room."""
        self.read_state = read_state
        self.files = files
        self.heads_with_paused = {r: at for r, at in heads.items() if read_state.record.is_in(r)}
        self.heads = {r: at for r, at in self.heads_with_paused.items() if not files.is_paused(r)}
        # Ranges that scans found empty, for `ReadState.mark_empty`.
        self.found_empty: list[Range] = []
        self._books: Books = {}
        you = read_state.you
        self._categories: dict[Category, Selection] = {
            "mentions": Selection((to(you), to(ALL)), (by(you), STOPPED, HISTORY)),
            "talk": Selection(
                none_of=(to(you), to(ALL), by(you), STOPPED, NOTICE, HISTORY, UNCHECKED)
            ),
            "stopped": Selection((STOPPED,), (by(you), HISTORY)),
        }

    def rooms_with(self, notify: str) -> list[str]:
        position = self.read_state.record.position
        return [
            room for room in self.heads if (position(room).notify == "all") == (notify == "all")
        ]

    def not_yet(
        self,
        stage: ReadStage,
        categories: Sequence[Category],
        rooms: Iterable[str] | None = None,
        after: Mapping[str, int] = {},
    ) -> list[Range]:
        """Return the ranges that have not reached `stage`, except paused or stopped ones."""
        read_state, ranges = self.read_state, []
        for room in self.heads if rooms is None else rooms:
            for category in categories:
                until = read_state.free_up_to(room, category, self.heads[room])
                ranges += read_state.not_yet(stage, room, category, after.get(room, 0), until)
        return ranges

    def count(self, ranges: Iterable[Range]) -> int:
        return sum(self.files.count(each, self._categories[each.category]) for each in ranges)

    def scan(self, ranges: list[Range], *, newest_first: bool) -> Iterator[Pending]:
        scans = (self._scan_one(each, newest_first) for each in ranges)
        return merge(*scans, key=lambda pending: pending.message.at, reverse=newest_first)

    def from_users(self, talk: list[Range]) -> Iterator[Message]:
        """Yield the users' messages in these talk ranges, newest first."""
        wanted = Selection((USER,), self._categories["talk"].none_of)
        found = (self.files.select(each, wanted, True) for each in talk)
        return merge(*found, key=lambda message: message.at, reverse=True)

    def news(self, message: Message, until: int | None = None) -> TaskNews:
        read_state, room = self.read_state, message.room
        is_about_work = bool(message.step) or message.is_notice
        if not is_about_work or not (message.is_for(read_state.you) or message.step == "new"):
            return NO_NEWS
        known = max(self.heads_with_paused.get(room, 0), read_state.own_step_at.get(room, 0))
        return self.files.news(message, read_state.record, until or known, self._books)

    def concerns(self, pending: Pending) -> bool:
        """Return True if the message should be pushed, now or later."""
        return (
            is_woken_by(self.read_state.record, pending.message)
            and pending.news.urgency != "obsolete"
        )

    def wakes(self, pending: Pending) -> bool:
        return self.concerns(pending) and pending.news.urgency == "now"

    def withheld(self) -> list[Message]:
        """Find the results and queued tasks that will wake the agent later."""
        ranges = self.not_yet("pushed", ["mentions"])
        work = (m for each in ranges for m in self.files.select(each, Selection((TASK,)), False))
        return [message for message in work if self.news(message).urgency == "withheld"]

    def _scan_one(self, whole: Range, newest_first: bool) -> Iterator[Pending]:
        room, category, after, until = whole.room, whole.category, whole.after, whole.until
        for message in self.files.select(whole, self._categories[category], newest_first):
            if not after < message.at <= until:
                continue  # A damaged or copied file, which could never be marked as seen.
            if newest_first:
                own, until = Range(room, category, message.at - 1, until), message.at - 1
            else:
                own, after = Range(room, category, after, message.at), message.at
            repeat = (room, message.at) in self.read_state.possible_repeats
            yield Pending(message, own, repeat, self.news(message))
        self.found_empty.append(Range(room, category, after, until))


def take_what_fits(
    offered: Iterable[Pending], budget: int, limit: int = MAX_TEXT
) -> tuple[list[Pending], bool]:
    """Return the messages that fit in `budget` (at least one), and whether all did.

    Each text is counted as truncated to `limit` characters.
    """
    taken: list[Pending] = []
    for pending in offered:
        budget -= cost(pending.message, limit) + cost_of_news(pending.news)
        if taken and budget < 0:
            return taken, False
        taken.append(pending)
    return taken, True


def in_order(pending: Iterable[Pending]) -> list[Pending]:
    return sorted(pending, key=lambda each: each.message.at)
