"""What an agent has seen, and whether it should be woken. Nothing else keeps any of that.

For an agent a message is kept, then perhaps pushed, then seen. After any run of events, restarts
among them:

1. A mention is seen only once a result or a hook has shown that the model got it, or the agent has
   replied to it or skipped it. Until then a wait can return it. For one that was pushed by a way
   known to work, it is enough that a result names it by number.
2. Nothing wakes an agent after it has seen it, left its room, or while its room is paused.
3. A stop is stored, for each room, and only a person or a resume lifts it.
4. Memory, and the cost of a call, do not grow with the backlog.

The stored state is the badge: a read position for each room, and the stops. Messages stay in the
files. `looks.py` turns this state and the files into a `Look`, which is what a wait, a result or a
push should carry. Once that has been handed over, it comes back here as an event.
"""

from collections.abc import Iterable, Mapping
from copy import copy

from attrs import Factory, define, evolve, frozen

from agent_rooms.core.badge import Badge
from agent_rooms.core.message import STOP, Message
from agent_rooms.core.position import (
    LANES,
    STAGES,
    Lane,
    Spans,
    Stage,
    cover,
    covers,
    gaps,
    lane_of,
)
from agent_rooms.core.steering import Steer


@frozen
class Stretch:
    """The part of a lane with `after < at <= until`."""

    room: str
    lane: Lane
    after: int
    until: int


@frozen
class Found:
    """A message, and a stretch that holds no other. A doubtful wait may have shown a `repeat`."""

    message: Message
    stretch: Stretch
    repeat: bool = False
    # A task that was for the agent, and has since ended or gone to another.
    moot: bool = False


@define
class Look:
    # To be shown whole, and to be named by number.
    whole: list[Found] = Factory(list)
    named: list[Found] = Factory(list)
    # How many messages did not fit.
    more: int = 0
    # Whether more is due than this push holds.
    cut: bool = False
    # The newest of the `talk` messages that are only summed up.
    context: list[Message] = Factory(list)
    talk: int = 0
    # Whether any of it is worth a model turn.
    wakes: bool = False
    # Stretches that turned out to hold nothing, and those that a push of this look sums up.
    empty: list[Stretch] = Factory(list)
    summed: list[Stretch] = Factory(list)
    # How far it reached in each room that is not paused.
    heads: dict[str, int] = Factory(dict)

    @property
    def messages(self) -> list[Message]:
        return [found.message for found in self.whole]


class Attention:
    def __init__(self, badge: Badge, heads: Mapping[str, int]) -> None:
        """A start, or a restart, when each room's newest `at` is as in `heads`."""
        self.badge = badge
        self.you = badge.name
        # For each room, the `at` up to which: the feed has come, which bounds every push;
        self.heard = dict(heads)
        # stops are lifted; results have named unread mentions; a backlog has been counted;
        self.lifted: dict[str, int] = {}
        self.named = dict(heads)
        self.counted: dict[str, int] = {}
        # and, in each lane, a push may not have shown the message.
        self._unsure = {(room, lane): at for room, at in heads.items() for lane in LANES}
        # What a wait returned when its caller may have gone, by room and `at`.
        self.doubted: dict[tuple[str, int], Found] = {}

    def snapshot(self) -> "Attention":
        """A copy that a look in another thread can read while events go on."""
        twin = copy(self)
        vars(twin).update({name: copy(v) for name, v in vars(self).items() if type(v) is dict})
        return twin

    def has(self, stage: Stage, message: Message) -> bool:
        return self.badge.place(message.room).has(stage, message, self.you)

    def is_stopped(self, message: Message) -> bool:
        return message.brake == STOP and message.at > self.lifted.get(message.room, 0)

    def surely_got(self, message: Message) -> bool:
        unsure = self._unsure.get((message.room, lane_of(message, self.you)), 0)
        return message.at > unsure and self.has("pushed", message)

    def is_current(self, look: Look, stage: Stage) -> bool:
        """Whether nothing in a look has reached `stage`, or been left, since it was taken."""
        messages = [*look.messages, *(look.context if stage == "pushed" else ())]
        return all(self.badge.is_in(m.room) and not self.has(stage, m) for m in messages)

    def alone(self, message: Message) -> Found:
        stretch = Stretch(message.room, lane_of(message, self.you), message.at - 1, message.at)
        return Found(message, stretch, (message.room, message.at) in self.doubted)

    def gaps(self, stage: Stage, room: str, lane: Lane, after: int, until: int) -> list[Stretch]:
        spans = self.badge.place(room).spans(stage, lane)
        return [Stretch(room, lane, *gap) for gap in gaps(spans, after, until)]

    def arrived(self, message: Message) -> bool:
        """The feed has brought a room's next message. Returns whether a push may be due."""
        room, own_lane = message.room, lane_of(message, self.you)
        if not self.badge.is_in(room) or message.at <= (heard := self.heard.get(room, 0)):
            return False
        self.heard[room] = message.at
        place = self.badge.place(room)
        # A lane that had kept up still has, but for this message.
        caught_up = [
            (stage, lane, heard, message.at - (lane == own_lane))
            for stage in STAGES
            for lane in LANES
            if not heard or covers(place.spans(stage, lane), heard)
        ]
        self._place(room, caught_up)
        return self.badge.is_woken_by(message) and not self.is_stopped(message)

    def arrived_again(self, copy: Message) -> None:
        """A second copy of a message is not pushed, but stays unread: the first may be gone."""
        self.arrived(copy)
        self._mark(["pushed"], [self.alone(copy).stretch])

    def catch_up(self, room: str, at: int) -> None:
        self.heard[room] = max(at, self.heard.get(room, 0))

    def lift(self, room: str, at: int) -> bool:
        """A person has spoken, or resumed. Returns whether that is news."""
        if at <= self.lifted.get(room, 0):
            return False
        self.lifted[room] = at
        if 0 < self.badge.stops.get(room, 0) <= at:
            self._set_stops({r: stop for r, stop in self.badge.stops.items() if r != room})
        return True

    def steer(self, steer: Steer) -> None:
        before, self.badge = self.badge, self.badge.steered(steer)
        for room in self.badge.rooms:
            if room not in before.rooms:
                self.heard[room] = self.named[room] = steer.at
            elif before.place(room).notify != self.badge.place(room).notify:
                self.pass_by(["talk"], {room: self.heard.get(room, 0)})
        self.doubted = {key: f for key, f in self.doubted.items() if self.badge.is_in(key[0])}

    def pushed(self, look: Look, *, sure: bool) -> None:
        """`sure` says that it went by a way known to work."""
        self.returned(look)
        whole = [found.stretch for found in look.whole]
        self._mark(["pushed"], whole + look.summed)
        for stretch in look.summed if sure else whole + look.summed:
            lane = stretch.room, stretch.lane
            self._unsure[lane] = max(stretch.until, self._unsure.get(lane, 0))
        for message in look.messages:
            self.doubted.pop((message.room, message.at), None)

    def pass_by(
        self, lanes: Iterable[Lane], heads: Mapping[str, int], but: Iterable[Message] = ()
    ) -> None:
        """What these lanes hold so far is to wake nobody. It stays unread."""
        spared: dict[str, Spans] = {}
        for message in but:
            spared[message.room] = cover(spared.get(message.room, ()), message.at - 1, message.at)
        passed = [
            Stretch(whole.room, whole.lane, *gap)
            for whole in self._up_to(lanes, heads)
            for gap in gaps(spared.get(whole.room, ()), 0, whole.until)
        ]
        self._mark(["pushed"], passed)

    def looked(self, look: Look) -> None:
        self._mark(STAGES, look.empty)

    def returned(self, look: Look) -> None:
        self.looked(look)
        if look.more:
            self.counted = look.heads

    def seen(self, found: Iterable[Found]) -> None:
        self._see([each.stretch for each in found])

    def take_back(self, message: Message, stages: Iterable[Stage]) -> None:
        """The result that was to show a mention was never sent, so it has not reached `stages`."""
        room = message.room
        if self.badge.is_in(room):
            place = self.badge.place(room)
            for stage in stages:
                place = place.unmarking(stage, lane_of(message, self.you), message.at)
            self.badge = evolve(self.badge, places=self.badge.places | {room: place})
            self.named[room] = min(self.named.get(room, 0), message.at - 1)

    def doubt(self, found: Iterable[Found]) -> None:
        """A result has carried these, and may have reached nobody. They stay unread."""
        for each in found:
            if not self.has("seen", each.message):
                self.doubted[each.message.room, each.message.at] = evolve(each, repeat=True)

    def sent(self, message: Message) -> None:
        if self.is_stopped(message):
            others = {r: at for r, at in self.badge.stops.items() if r != message.room}
            self._set_stops(others | {message.room: message.at})

    def spoke(self, message: Message, *, pushes: bool) -> None:
        """Speaking in a room reads its talk, except what `pushes` have yet to bring."""
        room, until = message.room, message.at
        if pushes and self.badge.place(room).notify == "all":
            unpushed = self.gaps("pushed", room, "talk", 0, until)
            until = unpushed[0].after if unpushed else until
        self._mark(["seen"], [Stretch(room, "talk", 0, until)])

    def read(self, page: list[Message], *, paused: bool) -> None:
        """A room's newest messages have been shown, which reads the talk before them too."""
        room, after, until = page[0].room, page[0].at - 1, page[-1].at
        earlier = [] if paused else [Stretch(room, "talk", 0, until)]
        self._see([*earlier, *(Stretch(room, lane, after, until) for lane in LANES)])

    def skip(self, heads: Mapping[str, int]) -> None:
        self._see(self._up_to(LANES, heads))
        self.counted = {}

    def bound(self, room: str, lane: Lane, until: int) -> int:
        """How far a lane may be handed over, in a room that is not paused."""
        return min(until, self.lifted.get(room, 0)) if lane == "stopped" else until

    def _up_to(self, lanes: Iterable[Lane], heads: Mapping[str, int]) -> list[Stretch]:
        return [
            Stretch(room, lane, 0, self.bound(room, lane, at))
            for lane in lanes
            for room, at in heads.items()
        ]

    def _see(self, stretches: list[Stretch]) -> None:
        self._mark(STAGES, stretches)
        self.doubted = {k: f for k, f in self.doubted.items() if not self.has("seen", f.message)}

    def _mark(self, stages: Iterable[Stage], stretches: list[Stretch]) -> None:
        for room in {stretch.room for stretch in stretches}:
            if self.badge.is_in(room):
                here = [s for s in stretches if s.room == room]
                self._place(room, [(x, s.lane, s.after, s.until) for x in stages for s in here])

    def _place(self, room: str, marks: list[tuple[Stage, Lane, int, int]]) -> None:
        places = self.badge.places | {room: self.badge.place(room).marking(*marks)}
        self.badge = evolve(self.badge, places=places)

    def _set_stops(self, stops: dict[str, int]) -> None:
        self.badge = evolve(self.badge, stops=stops, stopped_in=next(reversed(stops), None))
