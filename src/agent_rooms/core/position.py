"""A read position: how far a reader has got in one room, as `at` values.

Mentions are handed over ahead of other talk, and a stop holds messages back, so one cursor is not
enough. A room's messages fall into three lanes, and each lane has spans of `at` for each stage.
A reader that keeps up has one span in each. A backlog of any size is one gap between two.
"""

from bisect import bisect_left, bisect_right
from typing import Literal

from attrs import evolve, field, frozen

from agent_rooms.core.convert import RARE, Data
from agent_rooms.core.message import STOP, Message
from agent_rooms.core.names import ALL

Lane = Literal["mentions", "talk", "stopped"]
Stage = Literal["pushed", "seen"]
# Sorted edges. Each pair `low, high` stands for `low < at <= high`.
Spans = tuple[int, ...]

LANES: tuple[Lane, ...] = ("mentions", "talk", "stopped")
STAGES: tuple[Stage, ...] = ("pushed", "seen")


def lane_of(message: Message, reader: str) -> Lane:
    """It must agree with the selections in `looks.py`, whoever the sender claims to be."""
    named = any(name in message.mentions and name != message.sender for name in (reader, ALL))
    return "stopped" if message.brake == STOP else "mentions" if named else "talk"


def covers(spans: Spans, at: int) -> bool:
    return bisect_left(spans, at) % 2 == 1


def cover(spans: Spans, low: int, high: int) -> Spans:
    if low >= high:
        return spans
    first, last = bisect_left(spans, low), bisect_right(spans, high)
    return spans[:first] + (low,) * (1 - first % 2) + (high,) * (1 - last % 2) + spans[last:]


def uncover(spans: Spans, low: int, high: int) -> Spans:
    first, last = bisect_left(spans, low), bisect_right(spans, high)
    return spans[:first] + (low,) * (first % 2) + (high,) * (last % 2) + spans[last:]


def gaps(spans: Spans, low: int, high: int) -> list[tuple[int, int]]:
    first, last = bisect_right(spans, low), bisect_left(spans, high)
    edges = (low,) * (1 - first % 2) + spans[first:last] + (high,) * (1 - last % 2)
    return list(zip(edges[::2], edges[1::2], strict=True)) if low < high else []


@frozen
class ReadPosition:
    """Everything up to `read` has been seen. `marks` holds the spans, once there are any.

    Format 1 has no `marks`. Its exceptions to `read` are `early`, which were handed over ahead of
    their turn, and `skipped`, which a stop withheld.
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
        return all(len(s) % 2 == 0 and list(s) == sorted(set(s)) for s in self.marks.values())

    def following(self, setting: str) -> "ReadPosition":
        """Format 1 does not say who chose, but there only a choice gave `mentions` by default."""
        chosen = self.notify == "mentions" if self.chosen is None else self.chosen
        return evolve(self, notify=self.notify if chosen else setting, chosen=chosen)

    def spans(self, stage: Stage, lane: Lane) -> Spans:
        if self.marks:
            return self.marks.get(f"{stage} {lane}", ())
        spans: Spans = ()
        for low, high in zip(
            (0, *sorted(self.skipped)), (*sorted(self.skipped), self.read + 1), strict=True
        ):
            spans = cover(spans, low, high - 1)
        for at in self.early:
            spans = cover(spans, at - 1, at)
        return spans

    def has(self, stage: Stage, message: Message, reader: str) -> bool:
        return covers(self.spans(stage, lane_of(message, reader)), message.at)

    def unpushed(self) -> "ReadPosition":
        """As if no mention had been pushed but those that were seen."""
        seen = {"pushed mentions": self.spans("seen", "mentions")}
        return evolve(self, marks=self.marks | seen) if self.marks else self

    def marking(self, *stretches: tuple[Stage, Lane, int, int]) -> "ReadPosition":
        marks = dict(self.marks) or {
            f"{stage} {lane}": self.spans(stage, lane) for stage in STAGES for lane in LANES
        }
        for stage, lane, low, high in stretches:
            marks[f"{stage} {lane}"] = cover(marks.get(f"{stage} {lane}", ()), low, high)
        return self._with_marks(marks)

    def unmarking(self, stage: Stage, lane: Lane, at: int) -> "ReadPosition":
        """As if the message at `at` had never reached `stage`."""
        spans = uncover(self.spans(stage, lane), at - 1, at)
        return self._with_marks(self.marking().marks | {f"{stage} {lane}": spans})

    def _with_marks(self, marks: dict[str, Spans]) -> "ReadPosition":
        seen = (marks.get(f"seen {lane}", ()) for lane in LANES)
        read = min(spans[1] if covers(spans, 1) else 0 for spans in seen)
        return ReadPosition(
            self.notify, self.joined, read, (), (), self.chosen, marks, self.unknown
        )
