"""Choosing which unread messages a tool result shows.

A result shows a message in full, or only gives its number. The number is enough for a mention that
was certainly pushed, and saves the model from reading the same text twice.
"""

from collections.abc import Iterator
from itertools import islice

from attrs import Factory, evolve, frozen

from agent_rooms.delivery.backlog import URGENT_CATEGORIES, Backlog, in_order, take_what_fits
from agent_rooms.delivery.position import CATEGORIES, Range
from agent_rooms.delivery.read_state import Pending
from agent_rooms.messages.answers import ends_the_wait_for
from agent_rooms.messages.message import Message
from agent_rooms.messages.quoting import BUDGET, cost
from agent_rooms.messages.tags import Selection

# How many mentions a result lists, and how many it gives by number. It counts the rest.
MAX_LISTED = 10
# A result gives the numbers of this many.
_MAX_NUMBERED = 100
# Characters of unread mentions that the result of a send or a read may include.
_BUDGET_EARLIER = 4_000


@frozen
class Unread:
    """What `wait_for_messages` returns."""

    in_full: list[Pending]
    by_number: list[Pending]
    # How many more did not fit.
    more: int
    # Whether any of it is a reason to end the wait.
    wakes: bool


@frozen
class EarlierMentions:
    """The earlier unread mentions in a room where the agent sends or reads."""

    in_full: list[Pending] = Factory(list)
    by_number: list[Pending] = Factory(list)
    # Tasks that went to another agent before this one heard of them. Each would otherwise leave a
    # permanent unread gap.
    obsolete: list[Pending] = Factory(list)


@frozen
class Overdue:
    """What is appended to every tool result."""

    # What an earlier, possibly abandoned wait returned.
    repeats: list[Pending]
    # The newest unread mentions that no result has listed, and whether there are older ones.
    unnamed: list[Pending]
    has_more: bool


@frozen
class Missed:
    """The newest mentions that arrived while a name was offline, and a count of the others."""

    newest: list[Pending]
    more: int


def unread(backlog: Backlog, *, with_repeats: bool, trust_pushes: bool) -> Unread:
    """Choose what a wait returns: mentions, newest first, and then talk, oldest first."""
    urgent = backlog.not_yet("seen", URGENT_CATEGORIES)
    waking_talk = backlog.not_yet("seen", ["talk"], backlog.rooms_with("all"))
    other_talk = backlog.not_yet("seen", ["talk"], backlog.rooms_with("mentions"))
    by_number: list[Pending] = []
    excluded: list[Pending] = []

    def offered() -> Iterator[Pending]:
        for ranges in (urgent, waking_talk, other_talk):
            for pending in backlog.scan(ranges, newest_first=ranges is urgent):
                if len(by_number) == _MAX_NUMBERED:
                    return
                if _is_queued(pending) or (pending.repeat and not with_repeats):
                    excluded.append(pending)
                elif trust_pushes and backlog.read_state.was_reliably_pushed(pending.message):
                    by_number.append(pending)
                else:
                    yield pending

    in_full, fits = take_what_fits(offered(), BUDGET)
    more = 0
    if not fits or len(by_number) == _MAX_NUMBERED:
        total = backlog.count(urgent + waking_talk + other_talk)
        more = total - len(in_full + by_number + excluded)
    wakes = any(map(backlog.wakes, in_full + by_number))
    if fits and not wakes:
        # An agent with nothing else to do may see the open tasks that were offered to others.
        is_open = (each for each in excluded if each.news.given and not each.news.given.behind)
        left = BUDGET - sum(cost(each.message) for each in in_full)
        in_full += take_what_fits((each for each in is_open if not each.repeat), left)[0]
    return Unread(in_order(in_full), in_order(by_number), max(0, more), wakes)


def answer_to(backlog: Backlog, question: Message) -> list[Pending]:
    """Find the answer that a send waits for. For a task, that is all its results or nothing."""
    later = Range(question.room, "talk", question.at, backlog.heads.get(question.room, 0))
    answer = []
    for message in backlog.files.select(later, Selection(), False):
        if ends_the_wait_for(question, message) and not backlog.read_state.is_stopped(message):
            news = backlog.news(message, message.at)
            answer.append(evolve(backlog.read_state.as_pending(message), news=news))
            if news.urgency != "withheld":
                return answer
    return []


def passed(backlog: Backlog, after: int) -> EarlierMentions:
    read_state = backlog.read_state
    ranges = backlog.not_yet("seen", URGENT_CATEGORIES, after=dict.fromkeys(backlog.heads, after))
    by_number: list[Pending] = []
    obsolete: list[Pending] = []

    def not_surely_pushed() -> Iterator[Pending]:
        for pending in islice(backlog.scan(ranges, newest_first=True), _MAX_NUMBERED):
            if pending.message.is_for(read_state.you) and pending.news.urgency != "withheld":
                if pending.news.urgency == "obsolete":
                    obsolete.append(pending)
                elif read_state.was_reliably_pushed(pending.message):
                    by_number.append(pending)
                elif cost(pending.message) <= _BUDGET_EARLIER:
                    yield pending

    in_full, _ = take_what_fits(not_surely_pushed(), _BUDGET_EARLIER)
    return EarlierMentions(in_order(in_full), in_order(by_number), obsolete)


def unnamed(backlog: Backlog) -> list[Pending]:
    """Find the newest unread mentions that no result has listed, plus one to detect overflow."""
    ranges = backlog.not_yet("seen", ["mentions"], after=backlog.read_state.listed_up_to)
    waking = filter(backlog.wakes, backlog.scan(ranges, newest_first=True))
    return in_order(islice(waking, MAX_LISTED + 1))


def missed(backlog: Backlog) -> Missed:
    """Choose the mentions that a registration lists, including paused and stopped ones."""
    read_state, heads = backlog.read_state, backlog.heads_with_paused.items()
    free = [r for room, at in heads for r in read_state.not_yet("seen", room, "mentions", 0, at)]
    held = [r for room, at in heads for r in read_state.not_yet("seen", room, "stopped", 0, at)]
    mentions = list(islice(backlog.scan(free, newest_first=True), MAX_LISTED))
    total = backlog.count(free) if len(mentions) == MAX_LISTED else len(mentions)
    for stopped in islice(backlog.scan(held, newest_first=True), _MAX_NUMBERED):
        if stopped.message.is_for(read_state.you):
            mentions.append(stopped)
            total += 1
    newest = in_order(mentions)[-MAX_LISTED:]
    return Missed([each for each in newest if not _is_queued(each)], total - len(newest))


def _is_queued(pending: Pending) -> bool:
    """A task that is queued, or not yet offered, must not be shown, or it would never wake."""
    return pending.news.given is not None and pending.news.urgency == "withheld"


def skippable(backlog: Backlog) -> int:
    return backlog.count(backlog.not_yet("seen", CATEGORIES))


def unread_counts(backlog: Backlog) -> dict[str, int]:
    """Count each room's unread messages, including paused and stopped ones."""
    not_yet = backlog.read_state.not_yet
    return {
        room: backlog.count(
            each for category in CATEGORIES for each in not_yet("seen", room, category, 0, at)
        )
        for room, at in backlog.heads_with_paused.items()
    }
