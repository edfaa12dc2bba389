"""Tasks. A task is a message, and its state follows from the replies that are its steps.

- `new` makes a holder of everyone it mentions. With `@all` or no mention it is open, and goes to
  the first in the room's order who takes it, or who simply says that it is done.
- A holder owes the task until its own `done` or `dropped`.
- `dropped` from the asker or a user cancels it for every holder, and `done` from a user who
  does not hold it finishes it for every holder.
- `assign`, from the asker or a user, makes others owe what is left. Results are kept.
- With no holder left, it is done if there is a result, and dropped if not.
- A part that a holder gave up is *missing* until an `assign`, or a `done` from the asker, which
  accepts the task as it is. `book.py` keeps the tasks behind it queued meanwhile.
- An `assign` whose sender knew that the task had ended reopens it. That begins a new *round*, and
  only the steps of the latest round decide the state.
- `checking` holds a holder's result while the repository's check runs (`checks/`), and ends
  nothing. The verdict is the holder's `done`, or a `failed` notice. After a *final* failure, the
  asker may accept the result with `done`.
- A stored step that breaks these rules, as the loser of a race does, changes nothing.

In a shared room, two machines can each accept a step before they hear of the other's. So every step
has a `Context`: what its own machine knew when it stored it. The bridge sends that along, and the
state follows from the set of steps and their contexts, in whatever order they arrived:

- An *assignment* gives the task to some holders: the task itself, a take, or an `assign`. The
  latest one says who owes the task.
- The task is finished once all the holders of any one assignment have ended their parts. So a
  result, or giving up, wins over an `assign` that crossed it.
- A cancellation wins over a result that crossed it, and the result is kept.
- A reopening wins over any step of the round before it.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from typing import Literal, NamedTuple

from attrs import evolve, field, frozen

from agent_rooms.common import times
from agent_rooms.common.convert import RARE, load
from agent_rooms.common.errors import UserError
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import ALL, SCRIPT, is_remote, is_user, parties
from agent_rooms.tasks.remote import origin_at

Step = Literal["new", "taken", "done", "dropped", "assign"]
TaskState = Literal["open", "taken", "done", "dropped"]

ENDING_STEPS = ("done", "dropped")
# The steps that only a holder's server sends. `failed` is a notice.
CHECKING, FAILED = "checking", "failed"
# A notice that gives a task to its holders again, since a reopening has put it back in the queue.
REQUEUED = "requeued"
_NOTICES = (FAILED, REQUEUED)
# The kind of notice that reports crossed steps. As a `dropped` step, it cancels its task.
CROSSED = "crossed"


@frozen(kw_only=True)
class Context:
    """What a machine knew of a task when it stored the task, or one of its steps.

    An imported message has it in `extra`. For any other, it follows from the messages before it.
    """

    # Orders a task's assignments, and each holder's steps. It is 0 if the step changed nothing.
    clock: int = field(default=0, metadata=RARE)
    # The clock of the `assign` that was in force, or 0 if there was none.
    under: int = field(default=0, metadata=RARE)
    # For each holder that an `assign` names, the clock of that holder's last ending step, or 0.
    seen: tuple[int, ...] = field(default=(), metadata=RARE)
    for_all: bool = field(default=False, metadata=RARE)
    had_results: bool = field(default=False, metadata=RARE)
    # How many times the task had been reopened, counting this step.
    round: int = field(default=0, metadata=RARE)
    # For a new task: 0 if it depends on no task, 1 if only on those in `after`, and more if also on
    # what they depend on. That leaves out what the `finished` ones depend on (by `origin_at`).
    depends_on: int = field(default=0, metadata=RARE)
    finished: tuple[int, ...] = field(default=(), metadata=RARE)


def imported_context(message: Message) -> Context | None:
    if "context" in message.extra and is_remote(message.sender):
        with suppress(UserError):
            return load(Context, message.extra["context"])
    return None


class _Step(NamedTuple):
    message: Message
    context: Context


class _Assignment(NamedTuple):
    clock: int
    # For each holder, the clock of its last ending step that the assignment had seen, or 0.
    seen: Mapping[str, int]


@frozen
class Task:
    message: Message
    state: TaskState
    # For each holder, the message that gave it the task: the task itself, an `assign`, or the step
    # that finished the task which this one was queued behind.
    given_by: Mapping[str, Message] = field(hash=False)
    results: tuple[Message, ...] = ()
    # The `seq` of each task that this one is queued behind.
    behind: tuple[int, ...] = ()
    ended_by: Message | None = None
    # How its own steps ended it. None while unfinished, or if dropped with an earlier task.
    outcome: TaskState | None = None
    # The steps by which holders gave up parts that nobody has taken over or waived.
    missing: tuple[Message, ...] = ()
    round: int = 0
    steps: tuple[_Step, ...] = field(default=(), eq=False, repr=False)

    @property
    def asker(self) -> str:
        return self.message.author

    @property
    def holders(self) -> tuple[str, ...]:
        return tuple(self.given_by)

    @property
    def unfinished(self) -> bool:
        return self.state in ("open", "taken")

    @property
    def key(self) -> str:
        """A unique key for the task. `seq` will not do, since a cleared room reuses it."""
        return f"{self.message.room}/{self.message.at}"

    @property
    def is_complete(self) -> bool:
        """Whether the tasks behind it may start."""
        return self.outcome == "done" and not self.missing

    @property
    def given_up(self) -> list[Message]:
        """The steps by which holders gave up their parts, whatever has become of those since."""
        return [m for m, c in self.steps if m.step == "dropped" and not c.for_all]

    @property
    def needs_its_asker(self) -> bool:
        """Whether nobody is left to work on it, until the asker accepts, assigns or cancels it."""
        if self.holders:
            return all(map(self.has_failed_for_good, self.holders))
        return self.state == "done" and bool(self.missing)

    @property
    def started_before_reopening(self) -> set[int]:
        """The `origin_at` of the later tasks that go on, although this one has been reopened."""
        return {id for m, c in self._this_round() for id in m.ids_in("started")}

    @property
    def announced_by(self) -> Message:
        """The task's message, or the newest notice that it is back in the queue."""
        return next((m for m, _ in reversed(self.steps) if m.step == REQUEUED), self.message)

    def is_owed_by(self, name: str) -> bool:
        """Return True if a holder has work to do on it now."""
        is_judged = self.checking(name) or self.has_failed_for_good(name)
        return name in self.holders and not self.behind and not is_judged

    def last_submitted(self, name: str) -> Message | None:
        """Return a holder's newest `checking` step since it was given the task."""
        own = [s for s in self._this_round() if s.message.step == CHECKING]
        if not own or name not in self.holders:
            return None
        held_in = list(takewhile(lambda each: name in each.seen, reversed(self._assignments())))
        since, after = held_in[-1].clock, held_in[0].seen[name]
        own = [s for s in own if s.message.author == name and s.context.under >= since]
        newest = max(own, key=lambda step: step.context.clock, default=None)
        return newest.message if newest and newest.context.clock > after else None

    def checking(self, name: str) -> Message | None:
        """Return the step of a holder that awaits a verdict."""
        submitted = self.last_submitted(name)
        return None if submitted is None or self._failure_of(submitted) else submitted

    def has_failed_for_good(self, name: str) -> bool:
        submitted = self.last_submitted(name)
        failure = self._failure_of(submitted) if submitted else None
        is_final = failure is not None and failure.message.extra.get("final") is True
        return is_final and failure is not None and failure.context.under == self._under()

    def failures(self, name: str) -> int:
        """Count a holder's failed checks since the last `assign`."""
        own = (m for m, _ in self.steps if m.step == CHECKING and m.author == name)
        failed = filter(None, map(self._failure_of, own))
        return sum(each.context.under == self._under() for each in failed)

    @property
    def has_unchecked_work(self) -> bool:
        """Whether the last result that anyone sent for checking has not passed."""
        about = (m for m, _ in reversed(self.steps) if m.step == CHECKING or "check" in m.extra)
        return (last := next(about, None)) is not None and last.step == CHECKING

    def accepted_by(self, step: Message) -> list[Message]:
        """Return the results that a `done` accepts although their check failed."""
        ids = step.ids_in("accepts")
        submitted = (m for m, _ in self.steps if m.step == CHECKING and origin_at(m) in ids)
        return [evolve(m, extra=m.extra | {"task": "done", "check": "failed"}) for m in submitted]

    def failed_in(self, verdict: Message) -> list[Message]:
        """Return the `checking` step that a `failed` notice is about, if it is here."""
        return [m for m, _ in self.steps if origin_at(m) in verdict.ids_in("checked")]

    def new_to_its_asker(self, step: Message) -> list[Message]:
        """Return the results that a `done` accepts, and that no verdict has shown the asker."""
        verdicts = (m for m, _ in self.steps if m.step == FAILED and m.is_for(self.asker))
        shown = {each.seq for verdict in verdicts for each in self.failed_in(verdict)}
        return [each for each in self.accepted_by(step) if each.seq not in shown]

    def is_ended_for_all(self, who: str, step: str) -> bool:
        """Return True if this step from `who` ends the task for every holder."""
        if who in self.holders or step not in ENDING_STEPS:
            return False
        return is_user(who) or (who == self.asker and (step == "dropped" or self.needs_its_asker))

    def objection(self, who: str, step: str, *, reopens: bool = False) -> str | None:
        """Return why `who` cannot take this step, phrased to follow "task 4", or None."""
        if step == "assign" and (self.unfinished or reopens):
            may_assign = who == self.asker or is_user(who)
            return None if may_assign else f"can be assigned only by {self.asker} or the user"
        if not self.unfinished:
            is_a_decision = self.needs_its_asker and self.is_ended_for_all(who, step)
            return None if is_a_decision else f"is already {self.state}"
        if who in self.holders or self.is_ended_for_all(who, step):
            return None
        if any(result.author == who for result in self.results):
            return "already has your result"
        if self.holders:
            return f"is held by {', '.join(self.holders)}"
        if who == self.asker:
            return "is your own"
        return "is not yours: nobody has taken it" if step == "dropped" else None

    def objection_to(self, step: Message) -> str | None:
        reopens = step.extra.get("reopens") is True
        return self.objection(step.author, step.step or "", reopens=reopens)

    def context_of(self, reply: Message) -> Context:
        """Return the context of a step that is stored in the task's current state."""
        if imported := imported_context(reply):
            return imported
        who, step, at = reply.author, reply.step or "", origin_at(reply)
        if step == "dropped" and reply.extra.get("notice") == CROSSED:
            return Context(clock=at, for_all=True, round=self.round)
        if step in _NOTICES and reply.is_notice:
            return Context(clock=at, under=self._under(), round=self.round)
        if step not in ("taken", "assign", CHECKING, *ENDING_STEPS) or self.objection_to(reply):
            return Context()
        previous = self._under() if step == "assign" else self._last(who, CHECKING, *ENDING_STEPS)
        return Context(
            # If another machine's clock is ahead, the fraction of a second keeps two steps apart.
            clock=at if at > previous else previous + 1 + at % times.SECOND,
            under=self._under(),
            seen=tuple(self._last(name, *ENDING_STEPS) for name in self._named_by(reply)),
            for_all=self.is_ended_for_all(who, step),
            had_results=bool(self.results),
            round=self.round + (step == "assign" and not self.unfinished),
        )

    def after(self, reply: Message) -> "Task":
        """Return the task with a reply applied. `book.py` then applies the tasks before it."""
        context = self.context_of(reply)
        if not self._counts(reply, context):
            return self
        is_a_reopening = reply.step == "assign" and context.round > self.round
        task = evolve(
            self,
            steps=(*self.steps, _Step(reply, context)),
            round=context.round if is_a_reopening else self.round,
        )
        task = evolve(task, results=tuple(task._results()))
        outcome, missing = task._outcome()
        if outcome:
            is_the_same_end = (outcome, missing, task.round) == (
                self.state,
                self.missing,
                self.round,
            )
            ended = task.ended(outcome, self.ended_by if is_the_same_end else reply)
            return evolve(ended, outcome=outcome, missing=missing)
        task = evolve(task, outcome=None, missing=missing)
        if not self.unfinished and not self.outcome and not is_a_reopening:
            return task  # It stays dropped with an earlier task.
        return task.with_its_holders(reply if reply.step == "assign" else self.message)

    def with_its_holders(self, giver: Message) -> "Task":
        """Return it as unfinished. `giver` is the message that gave it to any new holder."""
        latest = next(reversed(self._assignments()), None)
        owing = [name for name in latest.seen if not self._endings(name, latest)] if latest else []
        given_by = {name: self.given_by.get(name, giver) for name in owing}
        return evolve(self, state="taken" if owing else "open", given_by=given_by, ended_by=None)

    def ended(self, state: TaskState, by: Message | None) -> "Task":
        return evolve(self, state=state, given_by={}, behind=(), ended_by=by)

    def _counts(self, reply: Message, context: Context) -> bool:
        """Return True if a step's own machine accepted it, and its sender was allowed to."""
        who, step = reply.author, reply.step
        is_asker_or_user = who == self.asker or is_user(who)
        if context.clock <= 0:
            return False
        if step == "assign":
            return is_asker_or_user and bool(self._named_by(reply))
        if context.for_all:
            return step in ENDING_STEPS and (
                is_asker_or_user or reply.extra.get("notice") == CROSSED
            )
        return step in ("taken", CHECKING, *ENDING_STEPS) or (step in _NOTICES and reply.is_notice)

    def _results(self) -> Iterator[Message]:
        """A `done` that accepts results whose check failed stands for those."""
        for step, context in self.steps:
            if step.step == "done":
                accepts = context.for_all and step.ids_in("accepts")
                yield from self.accepted_by(step) if accepts else [step]

    def _failure_of(self, submitted: Message) -> _Step | None:
        failures = (step for step in self.steps if step.message.step == FAILED)
        id = origin_at(submitted)
        return next((step for step in failures if id in step.message.ids_in("checked")), None)

    def _this_round(self) -> list[_Step]:
        return [step for step in self.steps if step.context.round == self.round]

    def _under(self) -> int:
        return max((c.clock for m, c in self._this_round() if m.step == "assign"), default=0)

    def _named_by(self, step: Message) -> list[str]:
        return _able_to_hold(self.message, step.mentions[: step.assigned])

    def _last(self, name: str, *kinds: str) -> int:
        """Return the clock of a holder's last step of these kinds, or 0."""
        return max(
            (c.clock for m, c in self.steps if m.step in kinds and m.author == name), default=0
        )

    def _assignments(self) -> list[_Assignment]:
        """Return the assignments, with the one in force last. Of two takes, that is the earlier."""
        first = () if self.round else task_from(self.message).holders
        takes, assigns = [_Assignment(0, dict.fromkeys(first, 0))] if first else [], []
        in_order = sorted(self._this_round(), key=lambda s: (s.context.clock, s.message.text))
        for step, context in in_order:
            if step.step == "assign":
                names = self._named_by(step)
                seen = dict.fromkeys(names, 0) | dict(zip(names, context.seen, strict=False))
                assigns.append(_Assignment(context.clock, seen))
            elif not (first or context.under or context.for_all or step.step in _NOTICES):
                takes.insert(0, _Assignment(0, {step.author: 0}))
        return takes + assigns

    def _endings(self, name: str, assignment: _Assignment) -> list[_Step]:
        """Return the steps by which a holder has ended its part of an assignment.

        A step that the assignment had seen does not count, nor does one under a later assignment.
        """
        return [
            each
            for each in self._this_round()
            if each.context.clock > assignment.seen[name]
            and each.context.under <= assignment.clock
            and each.message.step in ENDING_STEPS
            and each.message.author == name
        ]

    def _outcome(self) -> tuple[TaskState | None, tuple[Message, ...]]:
        """Return how this round's steps end the task, if they do, and the parts that are missing.

        Further steps of the round cannot undo `dropped`.
        """

        def gave_up(endings: list[_Step]) -> bool:
            return any(m.step == "dropped" and not c.had_results for m, c in endings)

        def missing(parts: list[list[_Step]]) -> tuple[Message, ...]:
            lacking = (p for p in parts if p and all(m.step == "dropped" for m, _ in p))
            return tuple(part[0].message for part in lacking if part[0].message.has_new_rules)

        for_all = {step.step for step, context in self._this_round() if context.for_all}
        every = [[self._endings(name, each) for name in each.seen] for each in self._assignments()]
        ended = [parts for parts in every if all(parts)]
        if "dropped" in for_all or any(all(map(gave_up, parts)) for parts in ended):
            return "dropped", ()
        if for_all or not all(map(missing, ended)):
            return "done", ()
        if ended:
            return "done", missing(ended[-1])
        return None, missing(every[-1]) if every else ()


def task_from(message: Message) -> Task:
    """Return the task that a message opens, before any step."""
    holders = () if ALL in message.mentions else _able_to_hold(message, message.mentions)
    return Task(message, "taken" if holders else "open", dict.fromkeys(holders, message))


def is_offered(message: Message, name: str) -> bool:
    """Return True if a message opens a task that `name` holds or may take."""
    return message.step == "new" and not task_from(message).objection(name, "taken")


def _able_to_hold(asked: Message, names: Iterable[str]) -> list[str]:
    """Leave out the asker, scripts, and whoever could not see a direct conversation."""
    only = parties(asked.room)
    return [n for n in names if n not in (ALL, SCRIPT, asked.author) and (not only or n in only)]
