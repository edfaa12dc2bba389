"""This module has the rules of tasks. A task is a message, and replies to it are its steps.

- `new` makes a holder of everyone it mentions. With `@all` or no mention it is open, and goes to
  the first in the room's order who takes it, or who simply says that it is done.
- A holder owes the task until its own `done` or `dropped`.
- `dropped` from the asker or the person cancels it for every holder.
- With no holder left, it is done if there is a result, and dropped if not.
- A stored step that breaks these rules, as the loser of a race does, changes nothing.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Literal

from attrs import evolve, frozen

from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.names import ALL, SCRIPT, is_person

Step = Literal["new", "taken", "done", "dropped"]
TaskState = Literal["open", "taken", "done", "dropped"]


@frozen
class Task:
    message: Message
    state: TaskState
    holders: tuple[str, ...]
    results: tuple[Message, ...] = ()

    @property
    def asker(self) -> str:
        return self.message.author

    @property
    def unfinished(self) -> bool:
        return self.state in ("open", "taken")

    def is_cancelled_by(self, who: str) -> bool:
        """Say whether `dropped` from `who` ends the task for everyone.

        A person on any machine may cancel, so that every machine comes to the same answer.
        """
        return who not in self.holders and (who == self.asker or is_person(who))

    def objection(self, who: str, step: str) -> str | None:
        """Say why `who` cannot take this step, in words that follow "task 4". None allows it."""
        if not self.unfinished:
            return f"is already {self.state}"
        if who in self.holders or (step == "dropped" and self.is_cancelled_by(who)):
            return None
        if any(result.author == who for result in self.results):
            return "already has your result"
        if self.holders:
            return f"is held by {', '.join(self.holders)}"
        if who == self.asker:
            return "is your own"
        return "is not yours: nobody has taken it" if step == "dropped" else None

    def told_of(self, who: str, step: str) -> tuple[str, ...]:
        """Return the names that a step by `who` mentions, whatever its text says."""
        cancels = step == "dropped" and self.is_cancelled_by(who)
        return () if step == "taken" else (self.asker, *(self.holders if cancels else ()))

    def after(self, reply: Message) -> "Task":
        """Return the task as it stands after a reply. One that is no valid step changes nothing."""
        who, step = reply.author, reply.step
        if step not in ("taken", "done", "dropped") or self.objection(who, step):
            return self
        if step == "taken":
            return evolve(self, state="taken", holders=self.holders or (who,))
        if step == "dropped" and self.is_cancelled_by(who):
            return evolve(self, state="dropped", holders=())
        holders = tuple(holder for holder in self.holders if holder != who)
        results = (*self.results, reply) if step == "done" else self.results
        state: TaskState = "taken" if holders else "done" if results else "dropped"
        return Task(self.message, state, holders, results)


def task_from(message: Message, steps: Iterable[Message] = ()) -> Task:
    """Work out the task that `message` opened, from its replies in the room's order."""
    named = () if ALL in message.mentions else message.mentions
    holders = tuple(name for name in named if name not in (SCRIPT, message.author))
    return reduce(Task.after, steps, Task(message, "taken" if holders else "open", holders))


def is_offered(message: Message, name: str) -> bool:
    """Say whether a message opens a task that `name` holds or may take."""
    return message.step == "new" and not task_from(message).objection(name, "done")


def notice_id(why: str, asked: Message, holder: str) -> str:
    """Return the id for a notice about a task, which is the same whoever sends it.

    The hub stores a message with a given id once, so the asker is told once.
    """
    return f"{why}-{asked.at}-{holder}"
