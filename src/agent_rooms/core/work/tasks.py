"""Tasks. A task is a message, and its state follows from the replies that are its steps.

- `new` makes a holder of everyone it mentions. With `@all` or no mention it is open, and goes to
  the first in the room's order who takes it, or who simply says that it is done.
- A holder owes the task until its own `done` or `dropped`.
- `dropped` from the asker or a person cancels it for every holder, and `done` from a person who
  does not hold it finishes it for every holder.
- `assign`, from the asker or a person, makes others owe what is left. Results are kept.
- With no holder left, it is done if there is a result, and dropped if not.
- A task that names an earlier one in `after` is queued until that one is done, and is dropped if
  that one is. If that one is finished while it is itself queued, this one takes its place.
- A stored step that breaks these rules, as the loser of a race does, changes nothing.
"""

from collections.abc import Iterable, Mapping
from typing import Literal

from attrs import evolve, field, frozen

from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.names import ALL, SCRIPT, is_person, parties

Step = Literal["new", "taken", "done", "dropped", "assign"]
TaskState = Literal["open", "taken", "done", "dropped"]

_Links = dict[int | None, list[int | None]]

# The steps by which a holder's part, or the whole task, comes to an end.
ENDING_STEPS = ("done", "dropped")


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
        """What tells this task from every other. Its `seq` would be used again after a reset."""
        return f"{self.message.room}/{self.message.at}"

    def is_ended_for_all(self, who: str, step: str) -> bool:
        """Say whether this step from `who` ends the task for every holder, and not just a part."""
        if who in self.holders or step not in ENDING_STEPS:
            return False
        return is_person(who) or (step == "dropped" and who == self.asker)

    def objection(self, who: str, step: str) -> str | None:
        """Say why `who` cannot take this step, in words that follow "task 4"."""
        if not self.unfinished:
            return f"is already {self.state}"
        if step == "assign":
            may_assign = who == self.asker or is_person(who)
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

    def after(self, reply: Message) -> "Task":
        """Return the task as a reply leaves it."""
        who, step = reply.author, reply.step
        if step not in ("taken", "assign", *ENDING_STEPS) or self.objection(who, step):
            return self
        if step == "taken":
            return evolve(self, state="taken", given_by=self.given_by or {who: self.message})
        if step == "assign":
            return self._assigned(reply)
        results = (*self.results, reply) if step == "done" else self.results
        if self.is_ended_for_all(who, step):
            return self.ended("done" if step == "done" else "dropped", reply, results)
        if others := {name: by for name, by in self.given_by.items() if name != who}:
            return evolve(self, given_by=others, results=results)
        return self.ended("done" if results else "dropped", reply, results)

    def ended(self, state: TaskState, by: Message, results: tuple[Message, ...]) -> "Task":
        return Task(self.message, state, {}, results, ended_by=by)

    def _assigned(self, step: Message) -> "Task":
        names = _able_to_hold(self.message, step.mentions[: step.assigned])
        given_by = {name: self.given_by.get(name, step) for name in names}
        return evolve(self, state="taken", given_by=given_by) if names else self


def task_from(message: Message) -> Task:
    """Return the task that a message opens, before any step."""
    holders = () if ALL in message.mentions else _able_to_hold(message, message.mentions)
    return Task(message, "taken" if holders else "open", dict.fromkeys(holders, message))


def is_offered(message: Message, name: str) -> bool:
    """Say whether a message opens a task that the agent `name` holds or may take."""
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
        # For each task, all that name it in `after`, and those of them that had to wait for it.
        self._followers: _Links = {}
        self._queued_behind: _Links = {}
        for message in messages:
            self.add(message)

    def add(self, message: Message) -> None:
        if message.step == "new":
            self._open(message)
        elif message.step and (task := self.tasks.get(message.reply_to)):
            self.before[message.seq] = task
            self._update(task.after(message))

    def concerned_by(self, task: Task, who: str, step: str) -> list[str]:
        """Return those whom a step must mention, whatever its text says."""
        for_all = task.is_ended_for_all(who, step)
        names = [task.asker, *task.holders] if for_all or step == "assign" else [task.asker]
        if step == "dropped" and (for_all or (task.holders == (who,) and not task.results)):
            names += (later.asker for later in self.later(task) if later.unfinished)
        return names

    def earlier(self, task: Task) -> list[Task]:
        """Return the tasks that this one came after, the first of them first."""
        chain: list[Task] = []
        while before := self.tasks.get(task.message.after or 0):
            if before.message.at >= task.message.at:
                break  # A script on the socket can store any number in `after`.
            chain.insert(0, task := before)
        return chain

    def later(self, task: Task) -> list[Task]:
        """Return the tasks that come after this one, directly or through others."""
        return self._with_all_below(task, self._queued_behind)[1:]

    def queue_of(self, task: Task) -> list[Task]:
        """Return a task, and all that are tied to it by `after`, in either direction."""
        first = next(iter(self.earlier(task)), task)
        found = self._with_all_below(first, self._followers)
        return sorted(found, key=lambda each: each.message.at)

    def _with_all_below(self, task: Task, links: _Links) -> list[Task]:
        found = [task]
        for each in found:
            found += (self.tasks[seq] for seq in links.get(each.message.seq, ()))
        return found

    def _open(self, message: Message) -> None:
        task, earlier = task_from(message), self.tasks.get(message.after or 0)
        if earlier:
            self._followers.setdefault(message.after, []).append(message.seq)
        if earlier and earlier.unfinished:
            self._queued_behind.setdefault(message.after, []).append(message.seq)
            task = evolve(task, behind=message.after)
        self.tasks[message.seq] = task

    def _update(self, task: Task) -> None:
        """Store a task. If it has ended, start or drop those that were queued behind it."""
        seq = task.message.seq
        was, self.tasks[seq] = self.tasks[seq], task
        if (ending := task.ended_by) is None or not was.unfinished:
            return
        for later in (each for each in self.later(task) if each.behind):
            number = later.message.seq
            if task.state == "dropped":
                self.tasks[number] = later.ended("dropped", ending, later.results)
            elif later.behind == seq and was.behind:
                self.tasks[number] = evolve(later, behind=was.behind)
            elif later.behind == seq:
                started = dict.fromkeys(later.holders, ending)
                self.tasks[number] = evolve(later, behind=None, given_by=started)
