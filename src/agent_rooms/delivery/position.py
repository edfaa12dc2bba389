"""A read position: how far one reader has got in one room.

A single cursor would not do, because mentions are handed over ahead of other talk, and a stop holds
some messages back. So a room's messages are sorted into three lanes, and for each lane the position
records which ranges of `at` have reached each of two stages, `pushed` and `seen`.

A reader that keeps up has one range in each lane. A backlog of any size is just the range that lies
between two of them, so the position stays small however far the reader falls behind.
"""

from bisect import bisect_left, bisect_right
from typing import Literal

from attrs import evolve, field, frozen

from agent_rooms.common.convert import Data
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
    """The messages in one lane of a room that have `after < at <= until`."""

    room: str
    category: Category
    after: int
    until: int


@frozen
class Skipped:
    """Where a message lies whose file some reader found damaged, and so skipped.

    While the file is damaged, that is all the space between its neighbours, in every lane. Once it
    is `mended`, it is the message's own `at` and lane.
    """

    category: Category
    after: int
    until: int
    mended: bool


def category_of(message: Message, reader: str) -> Category:
    """Say which lane a message is in for `reader`.

    `Backlog` picks a lane's messages by their tags, and the two must agree for every message.
    """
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
    """Take away the range `low < at <= high`."""
    first, last = bisect_left(edges, low), bisect_right(edges, high)
    return edges[:first] + (low,) * (first % 2) + (high,) * (last % 2) + edges[last:]


def uncovered(edges: Edges, low: int, high: int) -> list[tuple[int, int]]:
    """Return the parts of `low < at <= high` that lie in none of the ranges."""
    first, last = bisect_right(edges, low), bisect_left(edges, high)
    outside = (low,) * (1 - first % 2) + edges[first:last] + (high,) * (1 - last % 2)
    return list(zip(outside[::2], outside[1::2], strict=True)) if low < high else []


@frozen
class ReadPosition:
    """One entry of a badge's `places`.

    `marks` holds the ranges, under keys such as `"seen mentions"`. `joined` is the room's `at` at
    the join.
    """

    notify: str = "all"
    joined: int = 0
    # Whether somebody chose `notify`. If not, it follows the setting.
    chosen: bool = False
    marks: dict[str, tuple[int, ...]] = field(factory=dict)
    unknown: Data = field(factory=dict)

    @property
    def is_sound(self) -> bool:
        return all(len(e) % 2 == 0 and list(e) == sorted(set(e)) for e in self.marks.values())

    def following(self, setting: str) -> "ReadPosition":
        """Apply the `notify` setting, unless somebody chose a level for this room."""
        return self if self.chosen else evolve(self, notify=setting)

    def edges(self, stage: ReadStage, category: Category) -> Edges:
        return self.marks.get(f"{stage} {category}", ())

    def has(self, stage: ReadStage, message: Message, reader: str) -> bool:
        return covers(self.edges(stage, category_of(message, reader)), message.at)

    def unpushed(self) -> "ReadPosition":
        """Forget that any mention was pushed, unless it was also seen."""
        return self._with_marks(self.marks | {"pushed mentions": self.edges("seen", "mentions")})

    def seen_up_to(self, at: int) -> "ReadPosition":
        return self.marking(
            *((stage, category, 0, at) for stage in STAGES for category in CATEGORIES)
        )

    def marking(self, *ranges: tuple[ReadStage, Category, int, int]) -> "ReadPosition":
        """Record that each of these ranges has reached its stage."""
        marks = dict(self.marks)
        for stage, category, low, high in ranges:
            marks[f"{stage} {category}"] = cover(marks.get(f"{stage} {category}", ()), low, high)
        return self._with_marks(marks)

    def unmarking(self, stage: ReadStage, category: Category, at: int) -> "ReadPosition":
        """Forget that the message at `at` has reached `stage`."""
        edges = uncover(self.edges(stage, category), at - 1, at)
        return self._with_marks(self.marks | {f"{stage} {category}": edges})

    def _with_marks(self, marks: dict[str, Edges]) -> "ReadPosition":
        return ReadPosition(self.notify, self.joined, self.chosen, marks, self.unknown)
