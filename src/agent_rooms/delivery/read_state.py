"""What an agent has been given and what it has seen. Nothing else keeps any of that.

For an agent, a message is first *kept* in its file, then perhaps *pushed* to its host, and at last
*seen* by its model. A push alone does not make it seen, because a host may drop a push in silence.
The mark `pushed` means that a message will cause no further push in this session, whether it was
pushed in full, summed up, or kept from waking the agent.

Say that `api` is in #general, where only mentions wake it, and three messages are sent:

    1  lead: "The build is green."      talk
    2  lead: "@api add the index."      a mention
    3  web:  "I am on the form."        talk

1. The feed brings 1, and `arrived` says that it wakes nobody. Then it brings 2, which does.
2. `pushing.py` chooses what to push: 2 in full, with 1 as context. Once the host has taken the
   push, `mark_pushed` records both. Message 2 will not be pushed again, but it is still unread, so
   `wait_for_messages` would return it.
3. A hook reports that the push has entered the model's context, and `mark_seen` records 2. Without
   hooks, that happens when `api` replies to 2, or next sends or reads in #general.
4. Message 3 stays kept, and goes along as context with the next mention.

These rules hold after any run of events, restarts among them:

1. A mention is seen only once a result or a hook has shown that the model got it, or the agent has
   replied to it or skipped it. Until then a wait can return it. For one that was surely pushed,
   which is by any way but an unconfirmed channel, it is enough that a send or a read in its room
   gives its number. The list of unread mentions that ends other results makes none of them seen.
2. Nothing wakes an agent after it has seen it, left its room, or while its room is paused.
3. A stop is stored, for each room, and only a person or a resume lifts it.
4. Memory, and the cost of a call, do not grow with the backlog.
5. A range is marked on the word of whoever read the files, and a reader skips a damaged file. So a
   mark leaves out any message that was ever skipped, unless it is for that very message.

What is stored is the badge, with a read position for each room. The messages stay in their files.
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
    uncover,
    uncovered,
)
from agent_rooms.delivery.waking import NO_NEWS, TaskNews, is_woken_by
from agent_rooms.messages.message import STOP, Message
from agent_rooms.session.agent_record import AgentRecord, MembershipChange


@frozen
class Pending:
    """A message that the agent has yet to be given."""

    message: Message
    # A range that holds this message and no other. Marking it also closes the space around it.
    range: Range
    # Whether a wait has already returned it, to a host that may no longer have been listening.
    repeat: bool = False
    news: TaskNews = NO_NEWS


class ReadState:
    def __init__(
        self,
        record: AgentRecord,
        heads: Mapping[str, int],
        skipped_in: Callable[[str], Sequence[Skipped]] = lambda room: (),
    ) -> None:
        """Start, or start again, when `heads` holds the newest `at` of each room."""
        self._skipped_in = skipped_in
        self._record = record
        # Called with the old badge after each `update`.
        self.on_change: Callable[[AgentRecord], None] = lambda old: None
        self.you = record.name
        # How far the feed has come in each room. No push goes past this.
        self.heard = dict(heads)
        # The agent's own last step in each room, which the feed never brings.
        self.own_step_at: dict[str, int] = {}
        # How far the person has lifted stops in each room.
        self.lifted: dict[str, int] = {}
        # How far the ends of results have listed unread mentions. Each is listed once.
        self.named_up_to = dict(heads)
        # The end of the backlog that the model was last given a count of, which a skip gives up.
        self.counted_up_to: dict[str, int] = {}
        # What waits have returned to a host that may have given up on them, by room and `at`.
        self.possible_repeats: dict[tuple[str, int], Pending] = {}
        # How far, in each lane, a push may have failed to show a message in full.
        self._unsure_up_to = {
            (room, category): at for room, at in heads.items() for category in CATEGORIES
        }

    @property
    def record(self) -> AgentRecord:
        return self._record

    def update(self, **changes: Any) -> None:
        """Change the badge. This is the only way, so whatever must follow a change always does."""
        old, self._record = self._record, evolve(self._record, **changes)
        if self._record != old:
            self.on_change(old)

    def copy(self) -> "ReadState":
        """Make a copy that another thread can read while events go on in this one."""
        twin = copy.copy(self)
        vars(twin).update({name: dict(v) for name, v in vars(self).items() if type(v) is dict})
        return twin

    # Questions.

    def has(self, stage: ReadStage, message: Message) -> bool:
        return self.record.position(message.room).has(stage, message, self.you)

    def is_stopped(self, message: Message) -> bool:
        return message.brake == STOP and message.at > self.lifted.get(message.room, 0)

    def surely_got(self, message: Message) -> bool:
        """Say whether a message was pushed in full, by a way that is known to work."""
        unsure = self._unsure_up_to.get((message.room, category_of(message, self.you)), 0)
        return message.at > unsure and self.has("pushed", message)

    def still_lacks(self, stage: ReadStage, messages: Iterable[Message]) -> bool:
        """Say whether messages that were chosen in another thread are all still to be given."""
        return all(self.record.is_in(m.room) and not self.has(stage, m) for m in messages)

    def as_pending(self, message: Message) -> Pending:
        own = Range(message.room, category_of(message, self.you), message.at - 1, message.at)
        return Pending(message, own, (message.room, message.at) in self.possible_repeats)

    def not_yet(
        self, stage: ReadStage, room: str, category: Category, after: int, until: int
    ) -> list[Range]:
        """Return the ranges between `after` and `until` that have not reached `stage`."""
        edges = self.record.position(room).edges(stage, category)
        return [Range(room, category, *part) for part in uncovered(edges, after, until)]

    def free_up_to(self, room: str, category: Category, until: int) -> int:
        """Return how far a lane may be handed over. Stopped messages wait until they are lifted."""
        return min(until, self.lifted.get(room, 0)) if category == "stopped" else until

    # What happens in the rooms.

    def arrived(self, message: Message) -> bool:
        """Take in a room's next message from the feed, and say whether a push may be due."""
        room, own_category = message.room, category_of(message, self.you)
        if not self.record.is_in(room) or message.at <= (heard := self.heard.get(room, 0)):
            return False
        self.heard[room] = message.at
        position = self.record.position(room)
        # No message lies between `heard` and this one, so that space is marked in each lane that
        # was up to date. In this message's own lane the mark stops one short, to leave it unread.
        extended = [
            (stage, category, heard, message.at - 1 if category == own_category else message.at)
            for stage in STAGES
            for category in CATEGORIES
            if not heard or covers(position.edges(stage, category), heard)
        ]
        # That only saves reading the space later, so it is not worth a write of its own.
        self._record = evolve(self.record, positions=self._marked(room, extended))
        return is_woken_by(self.record, message) and not self.is_stopped(message)

    def arrived_again(self, second_copy: Message) -> None:
        """Take in a message that was stored twice. It is not pushed again, but stays unread."""
        self.arrived(second_copy)
        self._mark(["pushed"], [self.as_pending(second_copy).range], [second_copy])

    def catch_up(self, room: str, at: int) -> None:
        """Let pushes reach `at`, although the feed has yet to bring the messages up to it."""
        self.heard[room] = max(at, self.heard.get(room, 0))

    def lift(self, room: str, at: int) -> bool:
        """Lift the stops up to `at`, as a person's message does. Say whether that is news."""
        if at <= self.lifted.get(room, 0):
            return False
        self.lifted[room] = at
        if 0 < self.record.stops.get(room, 0) <= at:
            self.update(stops={r: stop for r, stop in self.record.stops.items() if r != room})
        return True

    def change(self, change: MembershipChange) -> None:
        """Join a room, leave one, or change what wakes the agent there."""
        before, after = self.record, self.record.after_change(change)
        self.update(rooms=after.rooms, former_rooms=after.former_rooms, positions=after.positions)
        for room in self.record.rooms:
            if room not in before.rooms:
                self.heard[room] = self.named_up_to[room] = change.at
            elif before.position(room).notify != self.record.position(room).notify:
                self.keep_from_waking(["talk"], {room: self.heard.get(room, 0)})
        repeats = self.possible_repeats.items()
        self.possible_repeats = {key: each for key, each in repeats if self.record.is_in(key[0])}

    # What is handed to the model.

    def mark_empty(self, ranges: list[Range]) -> None:
        """Record that these ranges hold no message, so that nobody reads them again."""
        self._mark(STAGES, ranges)

    def mark_pushed(self, in_full: list[Pending], summed_up: list[Range], *, sure: bool) -> None:
        """Record a push. `sure` says that it went by a way that is known to work."""
        whole = [pending.range for pending in in_full]
        messages = [pending.message for pending in in_full]
        self._mark(["pushed"], whole + summed_up, messages, gives_up=["talk"] if summed_up else [])
        for each in summed_up if sure else whole + summed_up:
            category = each.room, each.category
            self._unsure_up_to[category] = max(each.until, self._unsure_up_to.get(category, 0))
        for pending in in_full:
            self.possible_repeats.pop((pending.message.room, pending.message.at), None)

    def keep_from_waking(
        self, categories: Iterable[Category], heads: Mapping[str, int], but: Iterable[Message] = ()
    ) -> None:
        """Keep what these lanes hold so far from waking the agent. It all stays unread."""
        spared: dict[str, Edges] = {}
        for message in but:
            spared[message.room] = cover(spared.get(message.room, ()), message.at - 1, message.at)
        passed = [
            Range(whole.room, whole.category, *part)
            for whole in self._from_the_start(categories, heads)
            for part in uncovered(spared.get(whole.room, ()), 0, whole.until)
        ]
        self.mark_pushed([], passed, sure=False)

    def mark_seen(self, shown: Iterable[Pending]) -> None:
        shown = list(shown)
        self._see([pending.range for pending in shown], [pending.message for pending in shown])

    def mark_possible_repeats(self, shown: Iterable[Pending]) -> None:
        """Record that these were in a result which may have reached nobody. They stay unread."""
        for pending in shown:
            if not self.has("seen", message := pending.message):
                self.possible_repeats[message.room, message.at] = evolve(pending, repeat=True)

    def take_back(self, message: Message, stages: Iterable[ReadStage]) -> None:
        """Undo the marks of a mention, because the result that was to show it was never sent."""
        room = message.room
        if self.record.is_in(room):
            position = self.record.position(room)
            for stage in stages:
                position = position.unmarking(stage, category_of(message, self.you), message.at)
            self.update(positions=self.record.positions | {room: position})
            self.named_up_to[room] = min(self.named_up_to.get(room, 0), message.at - 1)

    # What the model does.

    def sent(self, message: Message) -> None:
        """Take in the agent's own message, and store the stop if it has met one."""
        if message.step:
            self.own_step_at[message.room] = message.at
        if self.is_stopped(message):
            others = {r: at for r, at in self.record.stops.items() if r != message.room}
            self.update(stops=others | {message.room: message.at})

    def spoke(self, message: Message, *, is_pushed_to: bool) -> None:
        """Count a room's talk as read, since the agent has spoken after it.

        Talk that is about to be pushed to the agent is left unread, so that the push still goes.
        """
        room, until = message.room, message.at
        if is_pushed_to and self.record.position(room).notify == "all":
            unpushed = self.not_yet("pushed", room, "talk", 0, until)
            until = unpushed[0].after if unpushed else until
        self._mark(["seen"], [Range(room, "talk", 0, until)], gives_up=["talk"])

    def read(self, page: list[Message], *, paused: bool) -> None:
        """Count a room's newest messages as seen, and the talk before them as read."""
        room, after, until = page[0].room, page[0].at - 1, page[-1].at
        earlier = [] if paused else [Range(room, "talk", 0, until)]
        self._see(
            [*earlier, *(Range(room, category, after, until) for category in CATEGORIES)], page
        )

    def skip(self, heads: Mapping[str, int]) -> None:
        self._see(self._from_the_start(CATEGORIES, heads), gives_up=CATEGORIES)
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
        gives_up: Collection[Category] = (),
    ) -> None:
        self._mark(STAGES, ranges, shown, gives_up)
        repeats = self.possible_repeats.items()
        self.possible_repeats = {key: p for key, p in repeats if not self.has("seen", p.message)}

    def _mark(
        self,
        stages: Iterable[ReadStage],
        ranges: list[Range],
        shown: Sequence[Message] = (),
        gives_up: Collection[Category] = (),
    ) -> None:
        for room in {each.room for each in ranges}:
            if self.record.is_in(room):
                here = [each for each in ranges if each.room == room]
                marks = [(s, r.category, r.after, r.until) for s in stages for r in here]
                self.update(positions=self._marked(room, marks, shown, gives_up))

    def _marked(
        self,
        room: str,
        ranges: list[tuple[ReadStage, Category, int, int]],
        shown: Sequence[Message] = (),
        gives_up: Collection[Category] = (),
    ) -> dict[str, ReadPosition]:
        """Return the read positions with these ranges marked, by rule 5.

        `shown` are the messages that the mark is for. In the lanes of `gives_up`, the mark is meant
        to pass over messages that were not shown, and so also covers those that have been mended.
        """
        if skipped := self._skipped_in(room):
            spared: dict[Category, Edges] = dict.fromkeys(CATEGORIES, ())
            for each in skipped:
                if not (each.mended and each.category in gives_up):
                    spared[each.category] = cover(spared[each.category], each.after, each.until)
            for at in (message.at for message in shown if message.room == room):
                spared = {
                    category: uncover(edges, at - 1, at) for category, edges in spared.items()
                }
            ranges = [
                (stage, category, *part)
                for stage, category, after, until in ranges
                for part in uncovered(spared[category], after, until)
            ]
        return self.record.positions | {room: self.record.position(room).marking(*ranges)}
