"""What has been pushed to an agent, and what its model has seen. No other module tracks this.

A message is first stored, then perhaps *pushed* to the host, and finally *seen* by the model. A
push alone does not make it seen, because a host may drop a push silently. The mark `pushed` means
that the message will cause no further push in this session, whether it was pushed in full,
summarised or suppressed. The marks are stored in the agent record, as one read position per room.

For example, `api` is in #general with `notify=mentions`, and three messages are sent:

    1  lead: "The build is green."      talk
    2  lead: "@api add the index."      a mention
    3  web:  "I am on the form."        talk

1. `arrived` returns False for 1, and True for 2.
2. `pushing.py` chooses 2 in full, with 1 as context. Once the host accepts the push, `mark_pushed`
   records both. 2 is still unread, so `wait_for_messages` would return it.
3. A hook reports that the push is in the model's context, and `mark_seen` records 2. Without hooks,
   that happens when `api` replies to 2, or next sends or reads in #general.
4. Message 3 is pushed as context with the next mention.

These invariants hold after any sequence of events, including restarts:

1. A mention is seen only once a result or a hook shows that the model got it, or the agent replies
   to it or skips it. Until then a wait can return it. If it was pushed by any route except an
   unconfirmed channel, a send or a read in its room need only give its number. The list of unread
   mentions at the end of other results marks nothing as seen.
2. A message never wakes an agent that has seen it or left its room, or while the room is paused.
3. A stop is stored per room, and only a user or a resume lifts it.
4. Memory use and the cost of a call do not grow with the backlog.
5. Readers skip damaged files, so a range may hide a message that nobody read. A mark therefore
   excludes any message that was ever skipped, unless the mark is for that message.
"""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from attrs import evolve, frozen

from agent_rooms.delivery.position import (
    CATEGORIES,
    STAGES,
    Category,
    Edges,
    Range,
    ReadPosition,
    ReadStage,
    Skipped,
    category_of,
    cover,
    covers,
    leaving_out,
    uncover,
    uncovered,
)
from agent_rooms.delivery.waking import NO_NEWS, TaskNews, is_woken_by
from agent_rooms.messages.message import STOP, Message
from agent_rooms.session.agent_record import AgentRecord, MembershipChange


@frozen
class Pending:
    """A message that has not been delivered yet."""

    message: Message
    # A range with only this message in it. Marking it also closes the empty space around it.
    range: Range
    # Whether a wait that the host may have abandoned has already returned it.
    repeat: bool = False
    news: TaskNews = NO_NEWS


class ReadState:
    def __init__(
        self,
        record: AgentRecord,
        heads: Mapping[str, int],
        skipped_in: Callable[[str], Sequence[Skipped]] = lambda room: (),
    ) -> None:
        """`heads` has the newest `at` of each room."""
        self._skipped_in = skipped_in
        self._record = record
        # Called with the old record after each `update`.
        self.on_change: Callable[[AgentRecord], None] = lambda old: None
        self.you = record.name
        # How far the feed has come in each room. No push goes past this.
        self.heard = dict(heads)
        # The agent's own last step in each room, which the feed never delivers.
        self.own_step_at: dict[str, int] = {}
        # How far stops have been lifted in each room.
        self.lifted: dict[str, int] = {}
        # How far results have listed unread mentions, so that each is listed once.
        self.listed_up_to = dict(heads)
        # The end of the backlog that was last counted for the model. A skip discards up to here.
        self.counted_up_to: dict[str, int] = {}
        # What possibly abandoned waits have returned, by room and `at`.
        self.possible_repeats: dict[tuple[str, int], Pending] = {}
        # Per room and category, how far a push may have failed to show a message in full.
        self._unsure_up_to = {
            (room, category): at for room, at in heads.items() for category in CATEGORIES
        }

    @property
    def record(self) -> AgentRecord:
        return self._record

    def update(self, **changes: Any) -> None:
        """Change the agent record. Every change that must be saved goes through here."""
        old, self._record = self._record, evolve(self._record, **changes)
        if self._record != old:
            self.on_change(old)

    def copy(self) -> "ReadState":
        """Return a snapshot that another thread can read safely."""
        snapshot = copy.copy(self)
        vars(snapshot).update({name: dict(v) for name, v in vars(self).items() if type(v) is dict})
        return snapshot

    # Queries.

    def has(self, stage: ReadStage, message: Message) -> bool:
        return self.record.position(message.room).has(stage, message, self.you)

    def is_stopped(self, message: Message) -> bool:
        return message.brake == STOP and message.at > self.lifted.get(message.room, 0)

    def was_reliably_pushed(self, message: Message) -> bool:
        """Return True if the message was pushed in full, by a route that is known to work."""
        unsure = self._unsure_up_to.get((message.room, category_of(message, self.you)), 0)
        return message.at > unsure and self.has("pushed", message)

    def still_lacks(self, stage: ReadStage, messages: Iterable[Message]) -> bool:
        """Return True if messages chosen in another thread are all still undelivered."""
        return all(self.record.is_in(m.room) and not self.has(stage, m) for m in messages)

    def as_pending(self, message: Message) -> Pending:
        own = Range(message.room, category_of(message, self.you), message.at - 1, message.at)
        return Pending(message, own, (message.room, message.at) in self.possible_repeats)

    def not_yet(
        self, stage: ReadStage, room: str, category: Category, after: int, until: int
    ) -> list[Range]:
        edges = self.record.position(room).edges(stage, category)
        return [Range(room, category, *part) for part in uncovered(edges, after, until)]

    def free_up_to(self, room: str, category: Category, until: int) -> int:
        """Return how far a category may be delivered. Stopped messages wait to be lifted."""
        return min(until, self.lifted.get(room, 0)) if category == "stopped" else until

    # Room events.

    def arrived(self, message: Message) -> bool:
        """Record a room's next message from the feed. Return True if a push may be due."""
        room, own_category = message.room, category_of(message, self.you)
        if not self.record.is_in(room) or message.at <= (heard := self.heard.get(room, 0)):
            return False
        self.heard[room] = message.at
        position = self.record.position(room)
        # No message lies between `heard` and this one, so mark that gap in each category that was
        # up to date. In this message's own category, stop one short to leave it unread.
        extended = [
            (stage, category, heard, message.at - 1 if category == own_category else message.at)
            for stage in STAGES
            for category in CATEGORIES
            if not heard or covers(position.edges(stage, category), heard)
        ]
        # Bypass `update`: these marks only save a later scan, and are not worth a write.
        self._record = evolve(self.record, positions=self._marked(room, extended))
        return is_woken_by(self.record, message) and not self.is_stopped(message)

    def arrived_again(self, second_copy: Message) -> None:
        """Record a message that was stored twice. It is not pushed again, but stays unread."""
        self.arrived(second_copy)
        self._mark(["pushed"], [self.as_pending(second_copy).range], [second_copy])

    def catch_up(self, room: str, at: int) -> None:
        """Let pushes reach `at`, although the feed has not got there yet."""
        self.heard[room] = max(at, self.heard.get(room, 0))

    def lift(self, room: str, at: int) -> bool:
        """Lift a room's stops up to `at`. Return False if they were already lifted."""
        if at <= self.lifted.get(room, 0):
            return False
        self.lifted[room] = at
        if 0 < self.record.stops.get(room, 0) <= at:
            self.update(stops={r: stop for r, stop in self.record.stops.items() if r != room})
        return True

    def change(self, change: MembershipChange) -> None:
        before, after = self.record, self.record.after_change(change)
        self.update(rooms=after.rooms, former_rooms=after.former_rooms, positions=after.positions)
        for room in self.record.rooms:
            if room not in before.rooms:
                self.heard[room] = self.listed_up_to[room] = change.at
            elif before.position(room).notify != self.record.position(room).notify:
                self.keep_from_waking(["talk"], {room: self.heard.get(room, 0)})
        repeats = self.possible_repeats.items()
        self.possible_repeats = {key: each for key, each in repeats if self.record.is_in(key[0])}

    # Deliveries.

    def mark_empty(self, ranges: list[Range]) -> None:
        """Record that these ranges hold no message, so that they are not scanned again."""
        self._mark(STAGES, ranges)

    def mark_pushed(self, in_full: list[Pending], summarised: list[Range], *, sure: bool) -> None:
        """`sure` means that the push went by a route that is known to work."""
        whole = [pending.range for pending in in_full]
        messages = [pending.message for pending in in_full]
        self._mark(
            ["pushed"], whole + summarised, messages, discards=["talk"] if summarised else []
        )
        for each in summarised if sure else whole + summarised:
            key = each.room, each.category
            self._unsure_up_to[key] = max(each.until, self._unsure_up_to.get(key, 0))
        for pending in in_full:
            self.possible_repeats.pop((pending.message.room, pending.message.at), None)

    def keep_from_waking(
        self, categories: Iterable[Category], heads: Mapping[str, int], but: Iterable[Message] = ()
    ) -> None:
        """Keep messages up to `heads`, except `but`, from waking the agent. They stay unread."""
        passed = leaving_out(self._from_the_start(categories, heads), but)
        self.mark_pushed([], passed, sure=False)

    def mark_seen(self, shown: Iterable[Pending]) -> None:
        shown = list(shown)
        self._see([pending.range for pending in shown], [pending.message for pending in shown])

    def mark_possible_repeats(self, shown: Iterable[Pending]) -> None:
        """Record that these were in a result that the model may not have got. They stay unread."""
        for pending in shown:
            if not self.has("seen", message := pending.message):
                self.possible_repeats[message.room, message.at] = evolve(pending, repeat=True)

    def unmark(self, message: Message, stages: Iterable[ReadStage]) -> None:
        """Undo a mention's marks, because the result that contained it was never sent."""
        room = message.room
        if self.record.is_in(room):
            position = self.record.position(room)
            for stage in stages:
                position = position.unmarking(stage, category_of(message, self.you), message.at)
            self.update(positions=self.record.positions | {room: position})
            self.listed_up_to[room] = min(self.listed_up_to.get(room, 0), message.at - 1)

    # Tool calls.

    def sent(self, message: Message) -> None:
        """Record the agent's own message, and store the stop if it hit one."""
        if message.step:
            self.own_step_at[message.room] = message.at
        if self.is_stopped(message):
            others = {r: at for r, at in self.record.stops.items() if r != message.room}
            self.update(stops=others | {message.room: message.at})

    def spoke(self, message: Message, *, is_pushed_to: bool) -> None:
        """Mark the talk before the agent's own message as seen.

        Talk that is about to be pushed stays unread, or the push would be lost.
        """
        room, until = message.room, message.at
        if is_pushed_to and self.record.position(room).notify == "all":
            unpushed = self.not_yet("pushed", room, "talk", 0, until)
            until = unpushed[0].after if unpushed else until
        self._mark(["seen"], [Range(room, "talk", 0, until)], discards=["talk"])

    def read(self, page: list[Message], *, paused: bool) -> None:
        """Mark a room's newest messages as seen, and also the talk before them."""
        room, after, until = page[0].room, page[0].at - 1, page[-1].at
        earlier = [] if paused else [Range(room, "talk", 0, until)]
        self._see(
            [*earlier, *(Range(room, category, after, until) for category in CATEGORIES)], page
        )

    def skip(self, heads: Mapping[str, int]) -> None:
        self._see(self._from_the_start(CATEGORIES, heads), discards=CATEGORIES)
        self.counted_up_to = {}

    def _from_the_start(
        self, categories: Iterable[Category], heads: Mapping[str, int]
    ) -> list[Range]:
        return [
            Range(room, category, 0, self.free_up_to(room, category, at))
            for category in categories
            for room, at in heads.items()
        ]

    def _see(
        self,
        ranges: list[Range],
        shown: Sequence[Message] = (),
        discards: Collection[Category] = (),
    ) -> None:
        self._mark(STAGES, ranges, shown, discards)
        repeats = self.possible_repeats.items()
        self.possible_repeats = {key: p for key, p in repeats if not self.has("seen", p.message)}

    def _mark(
        self,
        stages: Iterable[ReadStage],
        ranges: list[Range],
        shown: Sequence[Message] = (),
        discards: Collection[Category] = (),
    ) -> None:
        for room in {each.room for each in ranges}:
            if self.record.is_in(room):
                here = [each for each in ranges if each.room == room]
                marks = [(s, r.category, r.after, r.until) for s in stages for r in here]
                self.update(positions=self._marked(room, marks, shown, discards))

    def _marked(
        self,
        room: str,
        ranges: list[tuple[ReadStage, Category, int, int]],
        shown: Sequence[Message] = (),
        discards: Collection[Category] = (),
    ) -> dict[str, ReadPosition]:
        """Return the read positions with these ranges marked, subject to invariant 5.

        `shown` are the messages that the mark is for. In the categories of `discards`, the mark
        deliberately discards unshown messages, so it also covers repaired ones.
        """
        if skipped := self._skipped_in(room):
            excluded: dict[Category, Edges] = dict.fromkeys(CATEGORIES, ())
            for each in skipped:
                if not (each.repaired and each.category in discards):
                    excluded[each.category] = cover(excluded[each.category], each.after, each.until)
            for at in (message.at for message in shown if message.room == room):
                excluded = {
                    category: uncover(edges, at - 1, at) for category, edges in excluded.items()
                }
            ranges = [
                (stage, category, *part)
                for stage, category, after, until in ranges
                for part in uncovered(excluded[category], after, until)
            ]
        return self.record.positions | {room: self.record.position(room).marking(*ranges)}
