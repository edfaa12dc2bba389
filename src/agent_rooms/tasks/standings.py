"""The standing of each holder of an unfinished task: is anything going to wake it?

`supervisor/stall_rules.py` decides who is told of a stall, and when. `session/agent_state.py`
decides what an agent is doing. A holder's standing is the first of these that applies:

    queued    `after` names a task that is not complete yet.
    waiting   The holder is a user.
    held      The room is paused, or a back-and-forth there was stopped for being too long.
    stalled   `check`: its check has failed three times, and it is not working on the task again.
              `offline`: it has no live session, or is not in the room.
    checking  It has sent its result, and the repository's check has yet to pass or fail. That
              also holds back its other tasks, once it is idle.
    working   It is in a turn, a mention is about to wake it, or it was woken less than 30 s ago.
    stalled   `hung`: its turn has shown no sign of life for `hung_after`.
              `failed` or `limited`: its last turn ended in an error or at a usage limit.
              `blocked`: it is at a permission prompt, is suspended, or needs a restart.
    waiting   It is idle, and a request that it made after getting the task is pending.
    working   It is *unobservable*, and its last sign of life was less than 30 minutes ago. That
              means that its host does not report the end of a turn, it has a background job, or
              the user began its last turn.
    stalled   `idle`: none of the above.

An open task is stalled (`idle`, with holder `all`) while no member but its asker is working, and
none is left to offer it to (`offers.py`).

A request is *pending* if it is:

- to the user, and still in their inbox;
- a task, whatever the holder of that task is doing;
- an unanswered mention of an agent that is working, waiting, hung, blocked or being retried. A
  reply without a question may be only an answer, and has stricter conditions: see `Request`.

Example: the user gives `lead` a task, and `lead` hands part of it to `api`, which asks `web` a
question. While `web` is in its turn, `api` waits on `web`, and `lead` on `api`. If `web` ends its
turn without answering, nothing will wake `api`, so `api` is stalled. `lead` still waits, because
`api` still holds its task: a stall is reported once, at its root. The exception is a cycle: idle
agents that wait only for each other are all stalled.

`tests/tasks/test_standings.py` checks three guarantees after any sequence of events:

1. No silent stall. If a task is unfinished, or its result cannot be delivered, and nobody is
   working or held, then within 2 minutes the user's inbox has an item that leads to the cause.
2. No false alarm. No reminder, notice or inbox item is about a holder that is working or waiting.
3. Retries aside, a stall costs one reminder and one notice, until the holder gets a new message.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal

from attrs import field, frozen

from agent_rooms.common.awake_time import AwakeTime
from agent_rooms.messages.answers import asks
from agent_rooms.messages.mentions import has_a_question
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import ALL, is_user, parties
from agent_rooms.session.agent_state import AgentState
from agent_rooms.tasks import offers
from agent_rooms.tasks.offers import Offer
from agent_rooms.tasks.task import Task

StandingName = Literal["queued", "working", "checking", "waiting", "held", "stalled"]
Why = Literal["idle", "hung", "failed", "limited", "blocked", "offline", "check", "gave_up"]


@frozen
class Standing:
    standing: StandingName
    # Whom it waits for. A holder that is stalled in a cycle has these too.
    on: tuple[str, ...] = ()
    why: Why | None = None


@frozen
class Request:
    """Something that an agent wants from another agent, or from the user."""

    message: Message
    of: str
    # task      `of` holds a task of the author's.
    # mention   A message to `of` that is not a reply to it, or that has a question.
    # remark    A reply that names `of`, with no question. Pending only while `of` is active or has
    #           asked someone else. A question after which `of` posted only to the whole room is
    #           also a remark, until that turn ends.
    # answer    Any other reply. Pending only while `of` is known to be in a turn.
    #
    # Only the first two can form a cycle, and only a mention is a reason to retry `of`.
    kind: Literal["task", "mention", "remark", "answer"] = "mention"


def request_in(message: Message, name: str, replied: Message | None) -> Request | None:
    """Classify an unanswered mention of `name`. `replied` is the message it replies to."""
    if message.step and not (is_user(name) and has_a_question(message.text)):
        return None  # A task is a request of its own, and a result is not a request.
    if replied is None or replied.author != name or has_a_question(message.text) or is_user(name):
        return Request(message, name)
    if asks(message, name):
        return Request(message, name, "remark")
    # A progress note to the asker is not a request either.
    return None if replied.step == "new" else Request(message, name, "answer")


@frozen(kw_only=True)
class Facts:
    time: AwakeTime
    tasks: Sequence[Task]
    # The mentions that have not been answered.
    mentions: Sequence[Request]
    # The live agents, and the offline holders and askers.
    agents: Mapping[str, AgentState]
    # Whether a pause or a stop keeps this message from waking anyone.
    is_held: Callable[[Message], bool]
    # Whether the user has dismissed this message from their inbox.
    is_dismissed: Callable[[Message], bool] = lambda message: False
    # The tasks with a part that was given up, which keeps another task queued.
    undecided: Sequence[Task] = ()
    # The offers of each open task so far, by its key, and whether a message could still be pushed.
    offers: Mapping[str, Sequence[Offer]] = field(factory=dict)
    is_new_to: Callable[[str, Message], bool] = lambda name, message: False
    # Whether the disk is too full to store a notice.
    is_disk_full: bool = False
    # The notices that the asker of this task has been sent since it gave the task.
    notices_to: Callable[[Message], Sequence[Message]]
    # What other machines report about their own agents: those that are `waiting` or
    # `held`, by holder and task key, and whom each agent waits for.
    reported: Mapping[tuple[str, str], Standing] = field(factory=dict)
    reported_waits: Mapping[str, Sequence[str]] = field(factory=dict)


_OFFLINE = AgentState(doing="offline")


class Standings:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._requests = _requests_that_matter(facts)
        self._reach: dict[str, set[str]] = {}
        self._waits_outside_cache: dict[frozenset[str], bool] = {}

    def state_of(self, name: str) -> AgentState:
        return self.facts.agents.get(name, _OFFLINE)

    def is_present(self, name: str, message: Message) -> bool:
        """Return True if an agent is live and in the message's room, and its name has not moved."""
        agent = self.state_of(name)
        is_in = message.room in agent.rooms or name in parties(message.room)
        return agent.doing != "offline" and is_in and message.at > agent.moved

    def of_task(self, task: Task) -> dict[str, Standing]:
        """Return each holder's standing. An open task that nobody will take has one for `all`."""
        if task.state == "open" and self._nobody_will_take(task):
            return {ALL: Standing("stalled", why="idle")}
        return {holder: self.standing(task, holder) for holder in task.holders}

    def standing(self, task: Task, holder: str) -> Standing:
        agent, given = self.state_of(holder), task.given_by[holder]
        if task.behind:
            return Standing("queued")
        if is_user(holder):
            return Standing("waiting", on=(holder,))
        if self.facts.is_held(given) or given.room in agent.stopped_in:
            return Standing("held")
        reported = self.facts.reported.get((holder, task.key))
        if reported and reported.standing == "held":
            return reported
        is_in_a_turn = agent.doing == "working" and not agent.is_unobservable
        if task.has_failed_for_good(holder) and not is_in_a_turn:
            return Standing("stalled", why="check")
        if not self.is_present(holder, given):
            return Standing("stalled", why="offline")
        if task.checking(holder) and agent.doing != "blocked":
            return Standing("checking")
        if agent.doing == "working":
            return Standing("working")
        if agent.doing != "idle":
            return Standing("stalled", why=agent.doing)
        if self._is_checking(holder):  # Work on this task would change the files under that check.
            return Standing("checking")
        asked = [r for r in self._requests.get(holder, ()) if r.message.at > given.at]
        if pending := [request.of for request in asked if self._is_pending(holder, request)]:
            return Standing("waiting", on=tuple(dict.fromkeys(pending)))
        cycle = self.cycle_of(holder)
        if reported and len(cycle) == 1:
            return reported
        if agent.works and not agent.was_interrupted:
            return Standing("working")
        in_cycle = (request.of for request in asked if request.of in cycle)
        return Standing("stalled", on=tuple(dict.fromkeys(in_cycle)), why="idle")

    def waits_for(self, name: str) -> list[str]:
        """List the names that an agent has a pending request to, or is in a cycle with."""
        cycle = self.cycle_of(name)
        requests = self._requests.get(name, ())
        wanted = (r.of for r in requests if r.of in cycle or self._is_pending(name, r))
        return list(dict.fromkeys(wanted))

    def asked_of(self, name: str) -> list[Message]:
        """Return the unanswered mentions of `name` by agents involved in unfinished tasks."""
        requests = (request for each in self._requests.values() for request in each)
        return [r.message for r in requests if r.of == name and r.kind == "mention"]

    def is_needed(self, name: str) -> bool:
        """Return True if an agent holds or asked for an unfinished task, or is waited for."""
        has_a_part = any(name in (task.asker, *task.holders) for task in self.facts.tasks)
        return has_a_part or bool(self.asked_of(name))

    def cycle_of(self, name: str) -> frozenset[str]:
        """Return `name` and the idle agents that are in a cycle of waiting with it."""
        return frozenset({name, *(n for n in self.reachable(name) if name in self.reachable(n))})

    def _nobody_will_take(self, task: Task) -> bool:
        if task.behind or self.facts.is_held(task.message):
            return False
        members = (name for name in self.facts.agents if self.is_present(name, task.message))
        others = (name for name in members if name != task.asker)
        if any(self.state_of(name).works or self._is_checking(name) for name in others):
            return False
        return self.facts.is_disk_full or not offers.yet_to_ask(self.facts, task)

    def _is_checking(self, name: str) -> bool:
        return any(task.checking(name) for task in offers.held_by(self.facts.tasks, name))

    def _is_pending(self, who: str, request: Request) -> bool:
        name, message = request.of, request.message
        if is_user(name):
            return not self.facts.is_dismissed(message)
        if name == ALL or self.facts.is_held(message):
            return True
        agent, is_present = self.state_of(name), self.is_present(name, message)
        if request.kind == "answer":
            return is_present and agent.doing == "working" and not agent.is_unobservable
        if request.kind == "remark":
            return is_present and (self._is_active(name) or self._has_passed_on(request))
        if name in (cycle := self.cycle_of(who)):
            return self._cycle_waits_outside(cycle)
        if request.kind == "task":
            return True
        return is_present and self._will_act(name)

    def _is_active(self, name: str) -> bool:
        """Return True if an agent is in a turn, or will resume one that failed or is blocked."""
        agent = self.state_of(name)
        if agent.doing in ("failed", "limited"):
            return agent.is_being_retried
        return agent.works or agent.doing in ("hung", "blocked")

    def _has_passed_on(self, request: Request) -> bool:
        """Return True if a remark's recipient has since asked the user or an active agent.

        Only a question asked after the remark's author went idle counts. Any other message could be
        about something else, so that a mere "on it" would hide a stall.
        """
        idle_since = max(request.message.at, self.state_of(request.message.author).since)
        later = (r for r in self._requests.get(request.of, ()) if r.message.at > idle_since)
        return any(
            not self.facts.is_dismissed(r.message) if is_user(r.of) else self._is_active(r.of)
            for r in later
            if r.kind == "mention" and has_a_question(r.message.text)
        )

    def _will_act(self, name: str) -> bool:
        if self._is_active(name):
            return True
        is_idle = self.state_of(name).doing == "idle"
        return is_idle and self._cycle_waits_outside(self.cycle_of(name))

    def _cycle_waits_outside(self, cycle: frozenset[str]) -> bool:
        """Return True if any of these agents has a pending request to someone outside them."""
        if cycle not in self._waits_outside_cache:
            self._waits_outside_cache[cycle] = any(
                self._waits_outside(member, cycle) for member in cycle
            )
        return self._waits_outside_cache[cycle]

    def _waits_outside(self, name: str, cycle: Collection[str]) -> bool:
        if any(other not in cycle for other in self.facts.reported_waits.get(name, ())):
            return True
        requests = (r for r in self._requests.get(name, ()) if r.of not in cycle)
        return any(self._is_pending(name, r) for r in requests) or self._is_checking(name)

    def reachable(self, start: str) -> set[str]:
        """Return the idle agents that `start` waits for, directly or through other idle agents."""
        if start not in self._reach:
            reached: set[str] = set()
            to_visit = [start] if self._is_idle(start) else []
            while to_visit:
                new = self._idle_wanted_by(to_visit.pop()) - reached
                reached |= new
                to_visit += new
            self._reach[start] = reached
        return self._reach[start]

    def _idle_wanted_by(self, name: str) -> set[str]:
        wanted = {
            request.of
            for request in self._requests.get(name, ())
            if request.kind in ("task", "mention")
            and self.is_present(request.of, request.message)
            and not self.facts.is_held(request.message)
        }
        return set(filter(self._is_idle, wanted.union(self.facts.reported_waits.get(name, ()))))

    def _is_idle(self, name: str) -> bool:
        agent = self.state_of(name)
        return agent.doing == "idle" and not agent.works


def _requests_that_matter(facts: Facts) -> dict[str, list[Request]]:
    """Group requests by author, keeping those made since it was given a task or was asked itself.

    An older request does not explain why the agent is idle now.
    """
    by_author: dict[str, list[Request]] = {}
    for request in (*_task_requests(facts.tasks), *facts.mentions):
        by_author.setdefault(request.message.author, []).append(request)
    since: dict[str, int] = {}
    to_visit = [(name, given.at) for task in facts.tasks for name, given in task.given_by.items()]
    while to_visit:
        name, at = to_visit.pop()
        if name not in since or at < since[name]:
            since[name] = at
            to_visit += ((r.of, r.message.at) for r in by_author.get(name, ()) if r.message.at > at)
    return {
        name: [request for request in by_author.get(name, ()) if request.message.at > at]
        for name, at in since.items()
        if not is_user(name)
    }


def _task_requests(tasks: Sequence[Task]) -> list[Request]:
    """Return each asker's requests. Those of a queued task are to the holders that it waits for."""
    heads: dict[tuple[str, int | None], dict[str, None]] = {}
    requests: list[Request] = []
    for task in sorted(tasks, key=lambda task: task.message.at):
        room = task.message.room
        # A finished task with a missing part waits for a decision, which is reported by itself.
        waited_for = (name for seq in task.behind for name in heads.get((room, seq), (ALL,)))
        names = dict.fromkeys(waited_for if task.behind else task.holders or (ALL,))
        heads[room, task.message.seq] = names
        # An asker that holds such a task itself does not wait for it.
        requests += (Request(task.message, name, "task") for name in names if name != task.asker)
    return requests
