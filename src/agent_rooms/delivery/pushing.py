"""Choosing what a push carries. A push costs a model turn, so it needs a message that wakes.

A small backlog is replayed in order, over several pushes if necessary. A large one is summarised in
one: the newest mentions in full, the newest talk shortened, and a count of the rest.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

from attrs import Factory, define, frozen

from agent_rooms.delivery.backlog import URGENT_CATEGORIES, Backlog, in_order, take_what_fits
from agent_rooms.delivery.position import CATEGORIES, Range, leaving_out
from agent_rooms.delivery.read_state import Pending, ReadState
from agent_rooms.messages.message import Message
from agent_rooms.messages.quoting import BUDGET, MAX_PUSH

# A backlog that fits in this many pushes is replayed in order.
REPLAYED_PUSHES = 4
# How many messages of talk accompany a mention. `read_history` has the rest.
CONTEXT_MESSAGES = 5
_MAX_FROM_USERS = 20
_BUDGET_DEFERRED = 3_000


@frozen
class TalkSummary:
    """Talk that woke nobody."""

    newest: list[Message] = Factory(list)
    total: int = 0
    ranges: list[Range] = Factory(list)
    # The users' messages in `ranges`, however old. Some may also be in `newest`.
    from_users: list[Message] = Factory(list)

    def without(self, shown: list[Message]) -> "TalkSummary":
        total = self.total - len({*self.newest, *self.from_users}.intersection(shown))
        newest = [message for message in self.newest if message not in shown]
        from_users = [message for message in self.from_users if message not in shown]
        return TalkSummary(newest, total, self.ranges, from_users)


@define
class Push:
    in_full: list[Pending] = Factory(list)
    talk: TalkSummary = Factory(TalkSummary)
    # Mentions that did not fit, and are only counted.
    older_mentions: int = 0
    # Not shown, and never to wake the agent. These stay unread.
    passed_over: list[Range] = Factory(list)
    # Included only if something else wakes the agent.
    deferred: list[Pending] = Factory(list)
    is_continued: bool = False

    @property
    def wakes(self) -> bool:
        return bool(self.in_full or self.talk.total)

    @property
    def messages(self) -> list[Message]:
        return [pending.message for pending in self.in_full]

    @property
    def summarised(self) -> list[Range]:
        return self.passed_over + self.talk.ranges


def choose_push(
    backlog: Backlog, *, talk_wakes: bool, delay_repeats: bool, in_one_push: bool
) -> Push:
    """Choose the next push.

    Without `talk_wakes`, only mentions wake the agent, whatever its `notify`. `delay_repeats`
    leaves possible repeats for later. `in_one_push` makes messages held by a pause or an absence
    cost only one turn.
    """
    push = Push()
    deferred: dict[Message, Pending] = {}
    notify_all_rooms = backlog.rooms_with("all") if talk_wakes else []
    urgent = backlog.not_yet("pushed", URGENT_CATEGORIES)
    talk = backlog.not_yet("pushed", ["talk"], notify_all_rooms)

    def waking(ranges: list[Range], newest_first: bool = False) -> Iterator[Pending]:
        for pending in backlog.scan(ranges, newest_first=newest_first):
            if not backlog.concerns(pending):
                push.passed_over.append(pending.range)
            elif pending.news.urgency == "deferred":
                deferred[pending.message] = pending
            elif backlog.wakes(pending) and not (pending.repeat and delay_repeats):
                yield pending

    # Replay everything if it fits. If not, replay the mentions, and sum up the talk.
    replay_budget = BUDGET if in_one_push else REPLAYED_PUSHES * BUDGET
    replayed, fits = _fit(waking(urgent + talk), MAX_PUSH if in_one_push else replay_budget)
    rooms_replayed = notify_all_rooms if fits else []
    if not fits:
        replayed, fits = _fit(waking(urgent), replay_budget)
    if fits:
        push.in_full = _fit(replayed, BUDGET)[0]
        push.is_continued = len(push.in_full) < len(replayed)
    else:
        push.in_full = in_order(_fit(waking(urgent, newest_first=True), BUDGET)[0])
        for_later = backlog.withheld()
        push.older_mentions = max(0, backlog.count(urgent) - len(push.in_full) - len(for_later))
        push.passed_over += leaving_out(urgent, for_later)
    rooms = {message.room for message in push.messages}.union(notify_all_rooms)
    push.talk = _sum_up_talk(backlog, rooms.difference(rooms_replayed), CONTEXT_MESSAGES)
    push.deferred = _fit(in_order(deferred.values()), _BUDGET_DEFERRED)[0]
    return push


def push_of_one(read_state: ReadState, message: Message) -> Push | None:
    """Return the push for a message that has just arrived, if choosing it needs no file reads.

    This is the usual case, and the path on which send latency is measured.
    """
    room, pending = message.room, read_state.as_pending(message)
    unpushed = [
        r
        for category in CATEGORIES
        for r in read_state.not_yet("pushed", room, category, 0, message.at)
    ]
    is_plain = unpushed == [pending.range] and not message.step and not pending.repeat
    return Push([pending]) if is_plain and not message.is_notice else None


def for_a_prompt(backlog: Backlog) -> tuple[list[Pending], TalkSummary]:
    """Choose what to attach to the user's prompt: deferred steps, and talk that woke nobody."""
    unpushed = backlog.scan(backlog.not_yet("pushed", URGENT_CATEGORIES), newest_first=False)
    deferred = _fit(
        (each for each in unpushed if each.news.urgency == "deferred"), _BUDGET_DEFERRED
    )[0]
    return deferred, _sum_up_talk(backlog, backlog.rooms_with("mentions"), 2 * CONTEXT_MESSAGES)


def _sum_up_talk(backlog: Backlog, rooms: Iterable[str], shown: int) -> TalkSummary:
    ranges = backlog.not_yet("pushed", ["talk"], rooms)
    newest = [each.message for each in islice(backlog.scan(ranges, newest_first=True), shown)]
    total = backlog.count(ranges) if len(newest) == shown else len(newest)
    written = backlog.from_users(ranges) if total > len(newest) else iter(newest)
    from_users = list(islice((m for m in written if m.kind == "human"), _MAX_FROM_USERS))
    return TalkSummary(newest[::-1], total, ranges, from_users[::-1])


def _fit(offered: Iterable[Pending], budget: int) -> tuple[list[Pending], bool]:
    return take_what_fits(offered, budget, MAX_PUSH)


@frozen
class AboutWork:
    """What a wake-up says about the agent's own work."""

    # The message that a reminder or a retry is about. If set, it justifies a turn by itself.
    subject: Message | None = None
    lines: tuple[str, ...] = ()
    # The last line of every wake-up of a holder.
    still_owed: str = ""


@frozen
class Wake:
    you: str
    push: Push
    # Whether a pause, a stop or the agent's absence delayed it.
    was_held: bool = False
    # The server's own notes, such as that the user has moved the agent.
    notes: tuple[str, ...] = ()
    about_work: AboutWork = Factory(AboutWork)

    @property
    def message(self) -> Message:
        """The message to answer: the newest mention, or else the newest message."""
        push, subject = self.push, self.about_work.subject
        messages = push.messages or ([subject] if subject else push.talk.newest)
        return ([message for message in messages if message.is_for(self.you)] or messages)[-1]

    @property
    def mentioned(self) -> bool:
        return self.message.is_for(self.you) or self.message is self.about_work.subject
