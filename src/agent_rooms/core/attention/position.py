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

from agent_rooms.core.convert import RARE, Data
from agent_rooms.core.messages.message import STOP, Message
from agent_rooms.core.messages.names import ALL

Lane = Literal["mentions", "talk", "stopped"]
ReadStage = Literal["pushed", "seen"]
# Several ranges, as their sorted edges: (0, 10, 30, 40) holds 0 < at <= 10 and 30 < at <= 40.
Edges = tuple[int, ...]

LANES: tuple[Lane, ...] = ("mentions", "talk", "stopped")
STAGES: tuple[ReadStage, ...] = ("pushed", "seen")


@frozen
class Range:
    """The messages in one lane of a room that have `after < at <= until`."""

    room: str
    lane: Lane
    after: int
    until: int


def lane_of(message: Message, reader: str) -> Lane:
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

    Everything up to `read` has been seen. `marks` holds the ranges, under keys such as
    `"seen mentions"`. Badges of release 0.1.0 (format 1) have no `marks`, and list their
    exceptions to `read` one by one: `early`, stored under the key `seen`, were handed over ahead of
    their turn, and `skipped` were withheld by a stop. `joined` is the room's `at` at the join.
    """

    notify: str = "all"
    joined: int = 0
    read: int = 0
    early: tuple[int, ...] = field(default=(), metadata={"key": "seen"})
    skipped: tuple[int, ...] = ()
    # Whether somebody chose `notify`. If not, it follows the setting.
    chosen: bool | None = field(default=None, metadata=RARE)
    marks: dict[str, tuple[int, ...]] = field(factory=dict, metadata=RARE)
    unknown: Data = field(factory=dict)

    @property
    def is_sound(self) -> bool:
        return all(len(e) % 2 == 0 and list(e) == sorted(set(e)) for e in self.marks.values())

    def following(self, setting: str) -> "ReadPosition":
        """Apply the `notify` setting, unless somebody chose a level for this room.

        Format 1 does not record choices. Its default was `all`, so `mentions` counts as chosen.
        """
        chosen = self.notify == "mentions" if self.chosen is None else self.chosen
        return evolve(self, notify=self.notify if chosen else setting, chosen=chosen)

    def edges(self, stage: ReadStage, lane: Lane) -> Edges:
        if self.marks:
            return self.marks.get(f"{stage} {lane}", ())
        return self._edges_of_format_1()

    def has(self, stage: ReadStage, message: Message, reader: str) -> bool:
        return covers(self.edges(stage, lane_of(message, reader)), message.at)

    def unpushed(self) -> "ReadPosition":
        """Forget that any mention was pushed, unless it was also seen."""
        seen = {"pushed mentions": self.edges("seen", "mentions")}
        return evolve(self, marks=self.marks | seen) if self.marks else self

    def marking(self, *ranges: tuple[ReadStage, Lane, int, int]) -> "ReadPosition":
        """Record that each of these ranges has reached its stage."""
        marks = dict(self.marks) or {
            f"{stage} {lane}": self.edges(stage, lane) for stage in STAGES for lane in LANES
        }
        for stage, lane, low, high in ranges:
            marks[f"{stage} {lane}"] = cover(marks.get(f"{stage} {lane}", ()), low, high)
        return self._with_marks(marks)

    def unmarking(self, stage: ReadStage, lane: Lane, at: int) -> "ReadPosition":
        """Forget that the message at `at` has reached `stage`."""
        edges = uncover(self.edges(stage, lane), at - 1, at)
        return self._with_marks(self.marking().marks | {f"{stage} {lane}": edges})

    def _with_marks(self, marks: dict[str, Edges]) -> "ReadPosition":
        """Store new ranges, and keep `read` true for sessions that know only format 1."""
        seen = (marks.get(f"seen {lane}", ()) for lane in LANES)
        read = min(edges[1] if covers(edges, 1) else 0 for edges in seen)
        return ReadPosition(
            self.notify, self.joined, read, (), (), self.chosen, marks, self.unknown
        )

    def _edges_of_format_1(self) -> Edges:
        edges = cover((), 0, self.read)
        for at in self.skipped:
            edges = uncover(edges, at - 1, at)
        for at in self.early:
            edges = cover(edges, at - 1, at)
        return edges
