"""Which agents a message wakes. To wake an agent is to start a model turn, or to end its wait.

A message wakes a live member of its room, other than its sender, if all of these hold:

1. It mentions the agent or `@all`, or it is ordinary talk and the agent's `notify` in that room is
   `all`, the default (`is_woken_by`). `messages/addressing.py` decides the mentions at send time.
2. If it is a task or a step of one (`taken`, `assign`, `done`, `dropped`), its `Urgency` for that
   agent is `now`.
3. The room is not paused, and the message did not exceed the limit on a back-and-forth between
   agents. Otherwise it is held until a resume or, for that limit, a user's message (`backlog.py`).
4. It has not already been pushed to the agent, or shown in a tool's result (`read_state.py`).
5. The agent is in `wait_for_messages`, or its host can start a turn (`route.py`). After 20 pushes
   in a row with no tool call from the agent, only mentions are pushed (`outbox.py`).

So a plain reply wakes the author of the message that it answers, anyone named in its text, and
every member with `notify=all`. That author is not mentioned if the sender chose other names with
`to`, or if a holder replies to its own task and names a colleague. A reply that is a step, such as
`done`, is not talk, and wakes only those it mentions.
"""

from collections.abc import Callable, Sequence
from typing import Literal

from attrs import frozen

from agent_rooms.messages.message import Message
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.tasks.task import Task, TaskBook, is_offered


def is_woken_by(record: AgentRecord, message: Message) -> bool:
    """Apply rule 1. Steps, notices and queued tasks are not talk. Imported history never wakes."""
    if message.is_history:
        return False
    is_talk = message.step in (None, "new") and not message.is_notice and not message.after
    return message.is_for(record.name) or (
        is_talk and record.position(message.room).notify == "all"
    )


# now       Wakes the agent. Everything not listed below.
# withheld  Waits for a later step: a queued task, or a result while its asker has more to come.
# deferred  Goes with the next wake-up: the loss of a task that the agent is not working on, or an
#           `assign` that changes nothing for it.
# obsolete  Never pushed: a task that the agent can no longer take.
Urgency = Literal["now", "withheld", "deferred", "obsolete"]


def urgency(
    message: Message, you: str, book: TaskBook, is_at_work_on: Callable[[Task], bool]
) -> Urgency:
    """Return when the agent `you` should be told of a task or a step.

    `is_at_work_on` is True if the agent is in a turn, or has handed out tasks since it got this
    one.
    """
    if message.step == "new":
        task = book.tasks.get(message.seq)
        return _urgency_of_getting(task, you) if task and is_offered(message, you) else "now"
    before, task = book.before.get(message.seq), book.tasks.get(message.reply_to)
    if before is None or task is None:
        return "now"
    held_before, holds_after = you in before.holders, you in before.after(message).holders
    if holds_after and not held_before:
        return _urgency_of_getting(task, you)
    if held_before and not holds_after:
        return "now" if not before.behind and is_at_work_on(before) else "deferred"
    if message.step == "assign":
        # An `assign` that keeps the same holders is a note to them.
        assigned = set(message.mentions[: message.assigned])
        is_a_nudge = holds_after and assigned == set(before.holders)
        return "now" if is_a_nudge and not before.behind else "deferred"
    if message.step == "done" and you == task.asker:
        # A result that lost a race is not part of the task, so no later one would deliver it.
        counts = not before.objection(message.author, "done")
        return "withheld" if counts and has_more_to_come(task, book) else "now"
    return "now"


def has_more_to_come(task: Task, book: TaskBook) -> bool:
    """Return True if this task, or another from its asker in the same queue, is unfinished."""
    return any(each.unfinished for each in book.queue_of(task) if each.asker == task.asker)


def _urgency_of_getting(task: Task, you: str) -> Urgency:
    if task.objection(you, "taken"):
        return "obsolete"
    return "withheld" if task.behind else "now"


@frozen
class TaskNews:
    urgency: Urgency = "now"
    # The task's current state, if this message gives or offers it to the agent.
    given: Task | None = None
    # What else the agent needs to start it: the task's message, and earlier results.
    attached: tuple[Message, ...] = ()
    # The task, if this message takes it from the agent, and those that the agent has handed out.
    lost: Task | None = None
    handed_out: tuple[Task, ...] = ()
    # The agent's own queued tasks that this message has dropped.
    dropped: tuple[Task, ...] = ()


NO_NEWS = TaskNews()


def news_for(
    message: Message,
    you: str,
    book: TaskBook,
    is_working: Callable[[], bool],
    handed_out: Callable[[], Sequence[Task]],
) -> TaskNews:
    """Return what a task or a step means for the agent `you`.

    `is_working` and `handed_out` are called only if the message takes a task from the agent.
    `handed_out` returns all the unfinished tasks that the agent has asked for.
    """

    def handed_out_since(task: Task) -> tuple[Task, ...]:
        return tuple(each for each in handed_out() if each.message.at > task.given_by[you].at)

    def is_at_work_on(task: Task) -> bool:
        return is_working() or bool(handed_out_since(task))

    when = urgency(message, you, book, is_at_work_on)
    task = book.tasks.get(message.seq if message.step == "new" else message.reply_to)
    if task is None:
        return TaskNews(when)
    before = book.before.get(message.seq)
    held_before = before is not None and you in before.holders
    holds_after = before is not None and you in before.after(message).holders
    if is_offered(message, you) or (holds_after and not held_before):
        attached = (each for each in to_start_from(task, book) if each != message)
        return TaskNews(when, given=task, attached=tuple(attached))
    if message.step == "assign" and you in message.mentions[: message.assigned] and not holds_after:
        return TaskNews("obsolete", given=task)  # It raced a result or a later `assign`.
    if before and held_before and not holds_after:
        return TaskNews(when, lost=task, handed_out=handed_out_since(before))
    dropped = (each for each in book.later(task) if each.ended_by == message)
    return TaskNews(when, dropped=tuple(each for each in dropped if each.asker == you))


def to_start_from(task: Task, book: TaskBook) -> list[Message]:
    """Return a task's message, then the results of its predecessors, latest first."""
    earlier = reversed(book.earlier(task))
    return [task.message, *(result for each in earlier for result in each.results)]
