"""Building a `SendReport`: what is known, just after a send, about delivery to each name."""

from agent_rooms.brakes import pauses
from agent_rooms.bridge import machines
from agent_rooms.common.times import from_iso
from agent_rooms.delivery.stored_backlog import news_of
from agent_rooms.delivery.waking import Recipient, is_woken_by, news_for
from agent_rooms.messages.addressing import Address
from agent_rooms.messages.answers import asks
from agent_rooms.messages.mentions import find_misses
from agent_rooms.messages.message import STOP, Message
from agent_rooms.messages.names import ALL, HUMAN, SCRIPT, is_remote, is_user, parties
from agent_rooms.messages.reports import Delivery, Outcome, SendReport
from agent_rooms.session import activity, agent_records, locks, progress
from agent_rooms.session.liveness import state_of
from agent_rooms.session.views import Activity, AgentView
from agent_rooms.store.base import Base
from agent_rooms.tasks import offers
from agent_rooms.tasks.book import TaskBook
from agent_rooms.tasks.facts import read_standings
from agent_rooms.tasks.offers import is_up_for_offer
from agent_rooms.tasks.task import ENDING_STEPS, Task

_DELIVERY_BY_REACH: dict[str, Delivery] = {"pull": "pull", "unconfirmed": "unconfirmed"}
_STUCK = ("hung", "blocked", "limited")


def report(
    base: Base,
    message: Message,
    to: Address,
    book: TaskBook,
    offered: list[str],
    *,
    is_watched: bool = False,
) -> SendReport:
    """`book` has the related tasks, and `offered` the agents that a new open task goes to first.

    `is_watched` is True if the user is reading the room.
    """
    task = book.tasks.get(message.seq if message.step == "new" else message.reply_to)
    is_a_result = message.step in ENDING_STEPS and task is not None and task.asker == HUMAN
    is_listed = is_a_result or asks(message, HUMAN) or (task is not None and HUMAN in task.holders)
    user = Outcome(HUMAN, "pushed" if is_watched else "unwatched", in_inbox=is_listed)
    recipients = _Recipients(base, message, book, user)
    names = [name for name in message.mentions if name not in (ALL, SCRIPT)]
    if to.replied and to.replied.kind == "script":  # A script cannot be reached under any name.
        names = [name for name in names if name != to.replied.sender]
    alone = False
    if ALL in message.mentions or to.similar is not None:
        members = recipients.members()
        alone = set(members) <= {message.sender} and not parties(message.room)
        if ALL in message.mentions:
            names += [name for name in members if name not in (message.sender, *names)]
    if task and message.step == "new" and task.state == "open":
        names = [n for n in names if is_user(n) or is_remote(n) or n in offered]
    outcomes = [recipients.outcome(name) for name in names]
    woken = [outcome.name for outcome in outcomes if outcome.wakes_an_agent]
    later = book.later(task) if task else []
    followers = [each for each in later if _is_moved_by(each, message)]
    started = (name for each in followers for name in each.holders if name != message.sender)
    started = (name for name in started if not message.extra.get("reopens"))
    is_given = task is not None and message.step in ("new", "assign")
    is_to_the_absent = is_given and any(o.delivery in ("offline", "absent") for o in outcomes)
    woken += (name for name in started if recipients.is_reachable(name) and name not in woken)
    return SendReport(
        message=message,
        outcomes=(*to.unclear, *_missed(message, to), *outcomes),
        paused=recipients.paused,
        is_over_budget=recipients.paused and pauses.is_held_by_the_budget(base),
        alone=alone,
        similar=None if to.similar is None else tuple(to.similar),
        woken=tuple(woken or ([] if message.step else recipients.woken_without_a_mention())),
        free=tuple(_free_agents(base, message)) if is_to_the_absent else (),
        task=task,
        followers=tuple(followers),
        earlier=tuple(book.tasks[seq] for seq in message.after if seq in book.tasks),
        doubled=to.task if _duplicates(message, to.task) else None,
        lifts=to.lifts_a_stop and not recipients.paused,
        link=machines.outage(base, message.room),
    )


def _duplicates(message: Message, task: Task | None) -> bool:
    """Return True if an asker opened a second task, but probably meant `assign`."""
    is_own = task is not None and task.unfinished and task.asker == message.author
    return is_own and message.step == "new" and not message.after


def _is_moved_by(follower: Task, step: Message) -> bool:
    """Return True if a step starts or drops a later task, or reopens one that it needs."""
    if step.extra.get("reopens"):
        return follower.unfinished
    was_started = step in follower.given_by.values() or follower.state == "open"
    is_an_ending = step.step in ENDING_STEPS
    return follower.ended_by == step or (is_an_ending and was_started and not follower.behind)


def _free_agents(base: Base, message: Message) -> list[str]:
    facts = read_standings(base, rooms_of_live_agents=True).facts
    free = (name for name in offers.free_in(facts, message.room) if name != message.sender)
    return [name for name in free if not offers.held_by(facts.tasks, name)]


class _Recipients:
    def __init__(self, base: Base, message: Message, book: TaskBook, user: Outcome) -> None:
        self._base, self._message, self._book, self._user = base, message, book, user
        self.paused = pauses.is_paused(base, message.room)
        self._remote = {view.name: view for view in machines.remote_agents(base, users=True)}
        self._remote_members = [
            name
            for name, view in self._remote.items()
            if message.room in view.rooms and not is_user(name)
        ]

    def members(self) -> list[str]:
        local = (b.name for b in agent_records.read_all(self._base) if b.is_in(self._message.room))
        return [*local, *self._remote_members]

    def woken_without_a_mention(self) -> list[str]:
        message = self._message
        others = (
            record
            for record in agent_records.read_live(self._base)
            # A background wait ends only for a mention.
            if record.name != message.sender and record.reach != "pull"
        )
        listening = [b.name for b in others if b.is_in(message.room) and is_woken_by(b, message)]
        if self._remote_members and message.step in (None, "new"):
            listening += machines.listeners(self._base, message.room)
        return [name for name in listening if self.outcome(name).wakes_an_agent]

    def is_reachable(self, name: str) -> bool:
        return self._outcome_of_a_mention(name).wakes_an_agent

    def outcome(self, name: str) -> Outcome:
        outcome = self._outcome_of_a_mention(name)
        if not self._message.step or not (outcome.wakes_an_agent or outcome.delivery == "pull"):
            return outcome
        record = None if is_remote(name) else agent_records.read(self._base, name)
        if record:
            news = news_of(self._base, self._message, record, self._book)
        else:  # Only a remote agent's own machine knows whether it is working.
            news = news_for(self._message, Recipient(name), self._book)
        if news.given and is_up_for_offer(news.given):
            return outcome  # Only the agent that it is offered to is listed.
        if news.urgency == "obsolete" and not news.given:
            return Outcome(name, "unaware")
        if news.urgency == "withheld":
            return Outcome(name, "queued" if news.given else "deferred")
        return Outcome(name, "later") if news.urgency == "deferred" else outcome

    def _outcome_of_a_mention(self, name: str) -> Outcome:
        if name == HUMAN:
            return self._user
        if is_remote(name):
            return self._remote_outcome(name, self._remote.get(name))
        return self._local_outcome(name)

    def _local_outcome(self, name: str) -> Outcome:
        base, message = self._base, self._message
        record = agent_records.read(base, name)
        state = state_of(base, name, record.pid if record else None)
        if record and not record.is_in(message.room):
            task = self._book.tasks.get(message.reply_to) if message.step in ENDING_STEPS else None
            return Outcome(name, "forwarded" if task and task.asker == name else "absent")
        if message.brake == STOP:
            return Outcome(name, "stopped")
        if self.paused:
            return Outcome(name, "paused")
        if state != "alive":
            return Outcome(name, state)
        if record is None:
            return Outcome(name, "unconfirmed")
        if record.needs_restart:
            return Outcome(name, "outdated")
        doing = activity.reported_activity(recorded := activity.read(base, name, record.pid))
        if hang := progress.hang_of(base, name, recorded, doing):
            doing = Activity("hung", hang.since, sure=True)
        stuck = doing if doing and doing.state in _STUCK else None
        delivery = _DELIVERY_BY_REACH.get(locks.reach_of(base, record), "pushed")
        return Outcome(name, delivery, activity=stuck)

    def _remote_outcome(self, name: str, view: AgentView | None) -> Outcome:
        """`view` is None if an agent's message arrived before its machine's list of agents."""
        room = self._message.room
        if not machines.is_shared(self._base, room) or (view and room not in view.rooms):
            return Outcome(name, "absent")
        if self._message.brake == STOP:
            return Outcome(name, "stopped")
        if view and view.state != "alive":
            return Outcome(name, view.state)
        if view and view.stuck and view.stuck in _STUCK and view.activity_ts:
            stuck = Activity(view.stuck, from_iso(view.activity_ts), view.activity_sure)
            return Outcome(name, "remote", activity=stuck)
        return Outcome(name, "remote")


def _missed(message: Message, to: Address) -> list[Outcome]:
    """Find the names that the text seems to address, and that the message does not reach."""
    if to.in_text is None:
        return []
    reached = {*message.mentions, message.sender, message.author}
    return [
        Outcome(name, "missed")
        for name in find_misses(message.text, to.names, to.in_text)
        if reached.isdisjoint([ALL, *to.names.meant_by(name)])
    ]
