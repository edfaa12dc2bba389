"""A read position: how far one reader has got in one room.

A single cursor is not enough, because mentions are delivered before other talk, and a stop holds
some messages back. So messages fall into three categories, and for each the position records which
ranges of `at` have reached each of two stages, `pushed` and `seen`.

A reader that keeps up has one range per category. A backlog of any size is just the gap between
two ranges, so the position stays small.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import Literal

from attrs import evolve, field, frozen

from agent_rooms.common.convert import Data
from agent_rooms.common.times import END_OF_TIME
from agent_rooms.messages.message import STOP, Message
from agent_rooms.messages.names import ALL

Category = Literal["mentions", "talk", "stopped"]
ReadStage = Literal["pushed", "seen"]
# Several ranges, as their sorted edges: (0, 10, 30, 40) holds 0 < at <= 10 and 30 < at <= 40.
Edges = tuple[int, ...]

CATEGORIES: tuple[Category, ...] = ("mentions", "talk", "stopped")
STAGES: tuple[ReadStage, ...] = ("pushed", "seen")


@frozen
class Range:
    """The messages of one category in a room with `after < at <= until`."""

    room: str
    category: Category
    after: int
    until: int


@frozen
class Skipped:
    """The location of a message that a reader skipped because its file was damaged.

    While the file is damaged, that is the whole gap between its neighbours, in every category. Once
    it is repaired, it is the message's own `at` and category.
    """

    category: Category
    after: int
    until: int
    repaired: bool


def category_of(message: Message, reader: str) -> Category:
    """Must agree, for every message, with the tag selections in `Backlog.__init__`."""
    named = any(name in message.mentions and name != message.sender for name in (reader, ALL))
    return "stopped" if message.brake == STOP else "mentions" if named else "talk"


def covers(edges: Edges, at: int) -> bool:
    return bisect_left(edges, at) % 2 == 1


def cover(edges: Edges, low: int, high: int) -> Edges:
    """Add the range `low < at <= high`, merging it with any that it touches."""
    if low >= high:
        return edges
    first, last = bisect_left(edges, low), bisect_right(edges, high)
    # An even index lies outside every range, and only there does the new one need its own edge.
    return edges[:first] + (low,) * (1 - first % 2) + (high,) * (1 - last % 2) + edges[last:]


def uncover(edges: Edges, low: int, high: int) -> Edges:
    first, last = bisect_left(edges, low), bisect_right(edges, high)
    return edges[:first] + (low,) * (first % 2) + (high,) * (last % 2) + edges[last:]


def uncovered(edges: Edges, low: int, high: int) -> list[tuple[int, int]]:
    """Return the parts of `low < at <= high` that lie in none of the ranges."""
    first, last = bisect_right(edges, low), bisect_left(edges, high)
    outside = (low,) * (1 - first % 2) + edges[first:last] + (high,) * (1 - last % 2)
    return list(zip(outside[::2], outside[1::2], strict=True)) if low < high else []


def leaving_out(ranges: Iterable[Range], messages: Iterable[Message]) -> list[Range]:
    """Return the ranges, split so that none of them holds one of the messages."""
    excluded: dict[str, Edges] = {}
    for message in messages:
        room, at = message.room, message.at
        excluded[room] = cover(excluded.get(room, ()), at - 1, at)
    return [
        Range(whole.room, whole.category, *part)
        for whole in ranges
        for part in uncovered(excluded.get(whole.room, ()), whole.after, whole.until)
    ]


@frozen
class ReadPosition:
    """One entry of `AgentRecord.positions`.

    `marks` has keys such as `"seen mentions"`. `joined` is the room's `at` when the agent joined.
    """

    notify: str = "all"
    joined: int = 0
    # Whether `notify` was set for this room. If not, it follows the setting.
    chosen: bool = False
    marks: dict[str, tuple[int, ...]] = field(factory=dict)
    unknown: Data = field(factory=dict)

    @property
    def is_sound(self) -> bool:
        return all(len(e) % 2 == 0 and list(e) == sorted(set(e)) for e in self.marks.values())

    def following(self, setting: str) -> "ReadPosition":
        return self if self.chosen else evolve(self, notify=setting)

    def edges(self, stage: ReadStage, category: Category) -> Edges:
        return self.marks.get(f"{stage} {category}", ())

    def has(self, stage: ReadStage, message: Message, reader: str) -> bool:
        return covers(self.edges(stage, category_of(message, reader)), message.at)

    def unpushed(self, after: int = 0) -> "ReadPosition":
        """Forget that any mention past `after` was pushed, unless it was also seen."""
        edges = uncover(self.edges("pushed", "mentions"), after, END_OF_TIME)
        seen = self.edges("seen", "mentions")
        for low, high in zip(seen[::2], seen[1::2], strict=True):
            edges = cover(edges, low, high)
        return self._with_marks(self.marks | {"pushed mentions": edges})

    def seen_up_to(self, at: int) -> "ReadPosition":
        return self.marking(
            *((stage, category, 0, at) for stage in STAGES for category in CATEGORIES)
        )

    def marking(self, *ranges: tuple[ReadStage, Category, int, int]) -> "ReadPosition":
        marks = dict(self.marks)
        for stage, category, low, high in ranges:
            marks[f"{stage} {category}"] = cover(marks.get(f"{stage} {category}", ()), low, high)
        return self._with_marks(marks)

    def unmarking(self, stage: ReadStage, category: Category, at: int) -> "ReadPosition":
        edges = uncover(self.edges(stage, category), at - 1, at)
        return self._with_marks(self.marks | {f"{stage} {category}": edges})

    def _with_marks(self, marks: dict[str, Edges]) -> "ReadPosition":
        return ReadPosition(self.notify, self.joined, self.chosen, marks, self.unknown)
