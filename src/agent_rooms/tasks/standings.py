"""Who waits for whom, and whether anything is going to wake each holder of a task.

The reminder, the notices, the person's inbox and the listings only read the answer given here.
`remedies.py` says what is done about it. Each holder of an unfinished task has one standing:

    queued    it has not been given the task yet, because of `after`
    held      a pause or a stop holds the room
    working   it is in a turn, is about to be woken, or has a background job that will wake it
    waiting   it is idle, and since it got the task it has asked for something that is still coming
    stalled   none of these: it is idle, failed, limited, blocked or offline

Something is *still coming*:

- from the person, while the request is in their inbox;
- from an agent that holds a task of this holder's, whatever that agent is doing;
- from an agent that it mentioned, which has not answered, and is working, waiting, blocked or
  being retried. A reply that asks no question may be only an answer, and counts for less: see
  `Request`.

Say that the person gives `lead` a task, and `lead` hands part of it to `api`, which asks `web` a
question. While `web` is in its turn, `api` waits on `web`, and `lead` on `api`. If `web` ends its
turn without answering, nothing will wake `api`, so `api` is stalled. `lead` still waits, because
`api` still holds its task: a stall is reported once, at its root. The exception is a circle. Agents
that only wait for each other are all stalled.

Three promises follow, and `tests/tasks/test_standings.py` checks them after any run of events:

1. No silent stall. If a task is unfinished, or its result cannot be handed over, and nobody is
   working or held, then within two minutes the person's inbox has a row that leads to the cause.
2. No false alarm. No reminder, notice or row is about a holder that is working or waiting.
3. A stall is cheap. Retries aside, it costs one reminder and one notice, until something new
   reaches the holder.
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
from agent_rooms.tasks.task import Task

StandingName = Literal["queued", "working", "waiting", "held", "stalled"]
Why = Literal["idle", "failed", "limited", "blocked", "offline"]


@frozen
class Standing:
    standing: StandingName
    # Whom it waits for. A holder that is stalled in a circle has these too.
    on: tuple[str, ...] = ()
    why: Why | None = None


@frozen
class Request:
    """Something that one agent wants of another, or of the person."""

    message: Message
    of: str
    # task      `of` holds a task of the author's.
    # mention   A message to `of` that is not a reply to it, or that has a question.
    # remark    A reply that names `of`, and has no question. It may want nothing, so it is waited
    #           for only while `of` is active, or has passed the matter on. A question
    #           that `of` has met only with talk to the room is also one, until that turn ends.
    # answer    Any other reply. It is waited for only while `of` is surely in a turn.
    #
    # Only the first two count in finding a circle, and only a mention is a reason to retry `of`.
    kind: Literal["task", "mention", "remark", "answer"] = "mention"


def request_in(message: Message, name: str, replied: Message | None) -> Request | None:
    """Say what an unanswered mention wants of `name`. `replied` is the message it replies to."""
    if message.step and not (is_user(name) and has_a_question(message.text)):
        return None  # A task is a request of its own, and a result wants nothing.
    if replied is None or replied.author != name or has_a_question(message.text) or is_user(name):
        return Request(message, name)
    if asks(message, name):
        return Request(message, name, "remark")
    # A word to the asker on how its task is going wants nothing either.
    return None if replied.step == "new" else Request(message, name, "answer")


@frozen(kw_only=True)
class Facts:
    """All that standings follow from."""

    time: AwakeTime
    tasks: Sequence[Task]
    # The mentions that have not been answered.
    mentions: Sequence[Request] = ()
    # The live agents, and the offline ones of which something is known.
    agents: Mapping[str, AgentState]
    # Whether a pause or a stop keeps this message from waking anyone.
    is_held: Callable[[Message], bool] = lambda message: False
    # Whether the person has taken this message off their inbox.
    is_dismissed: Callable[[Message], bool] = lambda message: False
    # The notices that the asker of this task has been sent since it gave the task.
    notices_to: Callable[[Message], Sequence[Message]] = lambda asked: ()
    # What other machines have worked out for their own agents: those that are `waiting` or
    # `held`, by holder and task key, and whom each agent waits for.
    reported: Mapping[tuple[str, str], Standing] = field(factory=dict)
    reported_waits: Mapping[str, Sequence[str]] = field(factory=dict)


_OFFLINE = AgentState(doing="offline")


class Standings:
    """The standings that follow from one set of facts."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._requests = _requests_that_matter(facts)
        self._reach: dict[str, set[str]] = {}
        self._has_a_way_out: dict[frozenset[str], bool] = {}

    def state_of(self, name: str) -> AgentState:
        return self.facts.agents.get(name, _OFFLINE)

    def is_present(self, name: str, message: Message) -> bool:
        """Say whether an agent is live, in the message's room, and the one it was meant for."""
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
        if not self.is_present(holder, given):
            return Standing("stalled", why="offline")
        if agent.doing == "working":
            return Standing("working")
        if agent.doing != "idle":
            return Standing("stalled", why=agent.doing)
        asked = [r for r in self._requests.get(holder, ()) if r.message.at > given.at]
        if coming := [request.of for request in asked if self._is_coming(holder, request)]:
            return Standing("waiting", on=tuple(dict.fromkeys(coming)))
        circle = self.circle_of(holder)
        if reported and len(circle) == 1:
            return reported
        if agent.works:
            return Standing("working")
        in_vain = (request.of for request in asked if request.of in circle)
        return Standing("stalled", on=tuple(dict.fromkeys(in_vain)), why="idle")

    def waits_for(self, name: str) -> list[str]:
        """List those of whom an agent wants something, unless it is plain that it will not come."""
        circle = self.circle_of(name)
        requests = self._requests.get(name, ())
        wanted = (r.of for r in requests if r.of in circle or self._is_coming(name, r))
        return list(dict.fromkeys(wanted))

    def asked_of(self, name: str) -> list[Message]:
        """Return the messages in which those who have work to do want something of `name`."""
        requests = (request for each in self._requests.values() for request in each)
        return [r.message for r in requests if r.of == name and r.kind == "mention"]

    def is_needed(self, name: str) -> bool:
        """Say whether an agent has a part in unfinished work, or is waited for by one that has."""
        has_a_part = any(name in (task.asker, *task.holders) for task in self.facts.tasks)
        return has_a_part or bool(self.asked_of(name))

    def circle_of(self, name: str) -> frozenset[str]:
        """Return the idle agents that wait for `name`, and for which it waits, with itself."""
        return frozenset({name, *(n for n in self._reachable(name) if name in self._reachable(n))})

    def _nobody_will_take(self, task: Task) -> bool:
        if task.behind or self.facts.is_held(task.message):
            return False
        members = (name for name in self.facts.agents if self.is_present(name, task.message))
        return not any(self.state_of(name).works for name in members if name != task.asker)

    def _is_coming(self, who: str, request: Request) -> bool:
        name, message = request.of, request.message
        if is_user(name):
            return not self.facts.is_dismissed(message)
        if name == ALL or self.facts.is_held(message):
            return True
        agent, is_present = self.state_of(name), self.is_present(name, message)
        if request.kind == "answer":
            return is_present and agent.doing == "working" and not agent.is_out_of_sight
        if request.kind == "remark":
            return is_present and (self._is_active(name) or self._has_passed_on(request))
        if name in (circle := self.circle_of(who)):
            return self._circle_has_a_way_out(circle)
        if request.kind == "task":
            return True
        return is_present and self._will_act(name)

    def _is_active(self, name: str) -> bool:
        """Say whether an agent is in a turn, or will go on with one that was broken off."""
        agent = self.state_of(name)
        if agent.doing in ("failed", "limited"):
            return agent.is_being_retried
        return agent.works or agent.doing == "blocked"

    def _has_passed_on(self, request: Request) -> bool:
        """Say whether whoever got a remark seems to have put it to the person or an active agent.

        That takes a question, asked after the remark's author went to sleep. Anything less could be
        about something else, and would let a mere "on it" hide a stall.
        """
        asleep_since = max(request.message.at, self.state_of(request.message.author).since)
        later = (r for r in self._requests.get(request.of, ()) if r.message.at > asleep_since)
        return any(
            not self.facts.is_dismissed(r.message) if is_user(r.of) else self._is_active(r.of)
            for r in later
            if r.kind == "mention" and has_a_question(r.message.text)
        )

    def _will_act(self, name: str) -> bool:
        if self._is_active(name):
            return True
        is_idle = self.state_of(name).doing == "idle"
        return is_idle and self._circle_has_a_way_out(self.circle_of(name))

    def _circle_has_a_way_out(self, circle: frozenset[str]) -> bool:
        """Say whether any of these agents waits for something that is coming from outside."""
        if circle not in self._has_a_way_out:
            self._has_a_way_out[circle] = any(
                self._waits_outside(member, circle) for member in circle
            )
        return self._has_a_way_out[circle]

    def _waits_outside(self, name: str, circle: Collection[str]) -> bool:
        if any(other not in circle for other in self.facts.reported_waits.get(name, ())):
            return True
        requests = self._requests.get(name, ())
        return any(self._is_coming(name, r) for r in requests if r.of not in circle)

    def _reachable(self, start: str) -> set[str]:
        """Return the sleeping agents that `start` waits for, directly or through other sleepers."""
        if start not in self._reach:
            reached: set[str] = set()
            to_visit = [start] if self._is_asleep(start) else []
            while to_visit:
                new = self._sleepers_wanted_by(to_visit.pop()) - reached
                reached |= new
                to_visit += new
            self._reach[start] = reached
        return self._reach[start]

    def _sleepers_wanted_by(self, name: str) -> set[str]:
        wanted = {
            request.of
            for request in self._requests.get(name, ())
            if request.kind in ("task", "mention")
            and self.is_present(request.of, request.message)
            and not self.facts.is_held(request.message)
        }
        return set(filter(self._is_asleep, wanted.union(self.facts.reported_waits.get(name, ()))))

    def _is_asleep(self, name: str) -> bool:
        agent = self.state_of(name)
        return agent.doing == "idle" and not agent.works


def _requests_that_matter(facts: Facts) -> dict[str, list[Request]]:
    """Group by agent what it has asked for since it was given work, or was asked something itself.

    An older request says nothing about why the agent is idle now.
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
    """Return what each asker wants. For a queued task, that is the task at the queue's head."""
    by_place = {(task.message.room, task.message.seq): task for task in tasks}
    requests: list[Request] = []
    for task in tasks:
        head = task
        while head.behind and (earlier := by_place.get((head.message.room, head.behind))):
            head = earlier
        # An asker that holds the head itself waits for nobody.
        holders = [name for name in head.holders or (ALL,) if name != task.asker]
        requests += (Request(task.message, name, "task") for name in holders)
    return requests
