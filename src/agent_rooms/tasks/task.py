"""Tasks. A task is a message, and its state follows from the replies that are its steps.

- `new` makes a holder of everyone it mentions. With `@all` or no mention it is open, and goes to
  the first in the room's order who takes it, or who simply says that it is done.
- A holder owes the task until its own `done` or `dropped`.
- `dropped` from the asker or a user cancels it for every holder, and `done` from a user who
  does not hold it finishes it for every holder.
- `assign`, from the asker or a user, makes others owe what is left. Results are kept.
- With no holder left, it is done if there is a result, and dropped if not.
- A task that names an earlier one in `after` is queued until that one is done, and is dropped if
  that one is. If that one is finished while it is itself queued, this one takes its place.
- A stored step that breaks these rules, as the loser of a race does, changes nothing.

In a shared room, two machines can each accept a step before they hear of the other's. So every step
has a `Context`: what its own machine knew when it stored it. The bridge sends that along, and the
state follows from the set of steps and their contexts, in whatever order they arrived:

- An *assignment* gives the task to some holders: the task itself, a take, or an `assign`. The
  latest one says who owes the task.
- The task is finished once all the holders of any one assignment have ended their parts. So a
  result, or giving up, wins over an `assign` that crossed it.
- A cancellation wins over a result that crossed it, and the result is kept.
- A task that comes after a dropped one is dropped, even if it had started, unless it is done.

A finished task never becomes unfinished, which lets the index forget it.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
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
    # For a new task, how many tasks it depends on, counting back along `after`.
    depends_on: int = field(default=0, metadata=RARE)


def _imported_context(message: Message) -> Context | None:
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
    # The `seq` of the unfinished task that this one is queued behind.
    behind: int | None = None
    ended_by: Message | None = None
    # How its own steps ended it. None while unfinished, or if dropped with an earlier task.
    outcome: TaskState | None = None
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

    def is_ended_for_all(self, who: str, step: str) -> bool:
        """Return True if this step from `who` ends the task for every holder."""
        if who in self.holders or step not in ENDING_STEPS:
            return False
        return is_user(who) or (step == "dropped" and who == self.asker)

    def objection(self, who: str, step: str) -> str | None:
        """Return why `who` cannot take this step, phrased to follow "task 4", or None."""
        if not self.unfinished:
            return f"is already {self.state}"
        if step == "assign":
            may_assign = who == self.asker or is_user(who)
            return None if may_assign else f"can be assigned only by {self.asker} or the user"
        if who in self.holders or self.is_ended_for_all(who, step):
            return None
        if any(result.author == who for result in self.results):
            return "already has your result"
        if self.holders:
            return f"is held by {', '.join(self.holders)}"
        if who == self.asker:
            return "is your own"
        return "is not yours: nobody has taken it" if step == "dropped" else None

    def context_of(self, reply: Message) -> Context:
        """Return the context of a step that is stored in the task's current state."""
        if imported := _imported_context(reply):
            return imported
        who, step, at = reply.author, reply.step or "", origin_at(reply)
        if step == "dropped" and reply.extra.get("notice") == CROSSED:
            return Context(clock=at, for_all=True)
        if step not in ("taken", "assign", *ENDING_STEPS) or self.objection(who, step):
            return Context()
        under = max((c.clock for m, c in self.steps if m.step == "assign"), default=0)
        previous = under if step == "assign" else self._last_ending(who)
        return Context(
            # If another machine's clock is ahead, the fraction of a second keeps two steps apart.
            clock=at if at > previous else previous + 1 + at % times.SECOND,
            under=under,
            seen=tuple(map(self._last_ending, self._named_by(reply))),
            for_all=self.is_ended_for_all(who, step),
            had_results=bool(self.results),
        )

    def after(self, reply: Message) -> "Task":
        """Return the task with a reply applied."""
        context = self.context_of(reply)
        if not self._counts(reply, context):
            return self
        results = (*self.results, reply) if reply.step == "done" else self.results
        task = evolve(self, results=results, steps=(*self.steps, _Step(reply, context)))
        assignments = task._assignments()
        if outcome := task._outcome(assignments):
            ended_by = self.ended_by if outcome == self.state else reply
            return evolve(task.ended(outcome, ended_by), outcome=outcome)
        if not self.unfinished or not assignments:
            return task
        giver, latest = reply if reply.step == "assign" else self.message, assignments[-1]
        owing = (name for name in latest.seen if not task._endings(name, latest))
        return evolve(task, state="taken", given_by={n: self.given_by.get(n, giver) for n in owing})

    def ended(self, state: TaskState, by: Message | None) -> "Task":
        return evolve(self, state=state, given_by={}, behind=None, ended_by=by)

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
        return step in ("taken", *ENDING_STEPS)

    def _named_by(self, step: Message) -> list[str]:
        return _able_to_hold(self.message, step.mentions[: step.assigned])

    def _last_ending(self, name: str) -> int:
        ends = (c.clock for m, c in self.steps if m.step in ENDING_STEPS and m.author == name)
        return max(ends, default=0)

    def _assignments(self) -> list[_Assignment]:
        """Return the assignments, with the one in force last. Of two takes, that is the earlier."""
        first = task_from(self.message).holders
        takes, assigns = [_Assignment(0, dict.fromkeys(first, 0))] if first else [], []
        for step, context in sorted(self.steps, key=lambda s: (s.context.clock, s.message.text)):
            if step.step == "assign":
                names = self._named_by(step)
                seen = dict.fromkeys(names, 0) | dict(zip(names, context.seen, strict=False))
                assigns.append(_Assignment(context.clock, seen))
            elif not (first or context.under or context.for_all):
                takes.insert(0, _Assignment(0, {step.author: 0}))
        return takes + assigns

    def _endings(self, name: str, assignment: _Assignment) -> list[_Step]:
        """Return the steps by which a holder has ended its part of an assignment.

        A step that the assignment had seen does not count, nor does one under a later assignment.
        """
        return [
            each
            for each in self.steps
            if each.context.clock > assignment.seen[name]
            and each.context.under <= assignment.clock
            and each.message.step in ENDING_STEPS
            and each.message.author == name
        ]

    def _outcome(self, assignments: list[_Assignment]) -> TaskState | None:
        """Return how the steps end the task, if they do. Further steps cannot undo `dropped`."""

        def gave_up(endings: list[_Step]) -> bool:
            return any(m.step == "dropped" and not c.had_results for m, c in endings)

        outcomes = {step.step for step, context in self.steps if context.for_all}
        for assignment in assignments:
            parts = [self._endings(name, assignment) for name in assignment.seen]
            if all(parts):
                outcomes.add("dropped" if all(map(gave_up, parts)) else "done")
        return "dropped" if "dropped" in outcomes else "done" if outcomes else None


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


class TaskBook:
    """The tasks of one room, built by adding its messages in their order."""

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self.tasks: dict[int | None, Task] = {}
        # Each step's task as it stood just before that step, by the step's `seq`.
        self.before: dict[int | None, Task] = {}
        self.contexts: dict[int | None, Context] = {}
        # For each task, the tasks that name it in `after`.
        self._followers: dict[int | None, list[int | None]] = {}
        for message in messages:
            self.add(message)

    def add(self, message: Message) -> None:
        if message.step == "new":
            self._open(message)
        elif message.step and (task := self.tasks.get(message.reply_to)):
            self.before[message.seq] = task
            self.contexts[message.seq] = task.context_of(message)
            self.tasks[message.reply_to] = changed = task.after(message)
            if changed.outcome != task.outcome:
                # A result affects only the tasks directly behind this one. A drop ends them all.
                for later in self.later(changed):
                    if changed.outcome == "dropped" or later.behind == message.reply_to:
                        self._follow(later, message)

    def concerned_by(self, task: Task, who: str, step: str) -> list[str]:
        """Return the names that a step must mention, whatever its text says."""
        for_all = task.is_ended_for_all(who, step)
        names = [task.asker, *task.holders] if for_all or step == "assign" else [task.asker]
        if step == "dropped" and (for_all or (task.holders == (who,) and not task.results)):
            names += (later.asker for later in self.later(task) if later.unfinished)
        return names

    def earlier(self, task: Task) -> list[Task]:
        """Return the tasks that this one comes after, oldest first."""
        chain: list[Task] = []
        while before := self.tasks.get(task.message.after or 0):
            if before.message.at >= task.message.at:
                break  # A script on the socket can store any number in `after`.
            chain.append(task := before)
        return chain[::-1]

    def later(self, task: Task) -> list[Task]:
        """Return the tasks that depend on this one, directly or through others."""
        below = self._with_followers(task)[1:]
        return [each for each, distance in below if distance <= self._depends_on(each)]

    def queue_of(self, task: Task) -> list[Task]:
        """Return a task, and all that are tied to it by `after`, in either direction."""
        found = self._with_followers(next(iter(self.earlier(task)), task))
        return sorted((each for each, _ in found), key=lambda each: each.message.at)

    def _depends_on(self, task: Task) -> int:
        return self.contexts[task.message.seq].depends_on

    def _with_followers(self, task: Task) -> list[tuple[Task, int]]:
        """Return a task and all that come after it, each with its distance from the task."""
        found = [(task, 0)]
        for each, distance in found:
            followers = self._followers.get(each.message.seq, ())
            found += ((self.tasks[seq], distance + 1) for seq in followers)
        return found

    def _open(self, message: Message) -> None:
        earlier, depends_on = self.tasks.get(message.after or 0), 0
        if earlier:
            self._followers.setdefault(message.after, []).append(message.seq)
        if earlier and earlier.state != "dropped":
            depends_on = 1 + (self._depends_on(earlier) if earlier.unfinished else 0)
        self.contexts[message.seq] = _imported_context(message) or Context(depends_on=depends_on)
        self.tasks[message.seq] = task = task_from(message)
        if earlier:
            self._follow(task, message)

    def _follow(self, task: Task, cause: Message) -> None:
        """Queue, start or drop an unfinished task, according to those that it depends on."""
        if not task.unfinished:
            return
        needed = self.earlier(task)[::-1][: max(0, self._depends_on(task))]
        behind = next((each.message.seq for each in needed if not each.outcome), None)
        if dropped := next((each for each in needed if each.outcome == "dropped"), None):
            task = task.ended("dropped", dropped.ended_by)
        elif task.behind and not behind:
            task = evolve(task, behind=None, given_by=dict.fromkeys(task.holders, cause))
        else:
            task = evolve(task, behind=behind)
        self.tasks[task.message.seq] = task
