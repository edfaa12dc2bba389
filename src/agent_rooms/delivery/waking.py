"""Whether a message wakes an agent. `messages/addressing.py` has decided whom it mentions.

A message wakes a live member of its room, other than its sender, if all of these hold:

1. It mentions the agent or `@all`, or is talk in a room where the agent's `notify` is `all`.
   A reply mentions the author of what it replies to (`is_woken_by`).
2. If it is a task or a step of one, its `urgency` for that agent is `now`.
3. The room is not paused, and the message did not stop a chain. It then waits for the resume.
4. The agent has not read it already, and its host can be woken.

`Backlog` applies the last two as it reads the files.
"""

from collections.abc import Callable, Sequence
from typing import Literal

from attrs import frozen

from agent_rooms.messages.message import Message
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.tasks.task import Task, TaskBook, is_offered


def is_woken_by(record: AgentRecord, message: Message) -> bool:
    """Say whether a message mentions the agent, or is talk in a room with `notify=all`.

    A step of a task, a notice, or a task that is queued is not talk: it concerns only those
    whom it mentions.
    """
    if message.is_history:
        return False
    is_talk = message.step in (None, "new") and not message.is_notice and not message.after
    return message.is_for(record.name) or (
        is_talk and record.position(message.room).notify == "all"
    )


# `withheld` waits for a later step. `aside` goes along with the next wake-up that has another
# cause. `moot` is no longer worth telling at all.
Urgency = Literal["now", "withheld", "deferred", "obsolete"]


def urgency(
    message: Message, you: str, book: TaskBook, is_at_work_on: Callable[[Task], bool]
) -> Urgency:
    """Say when the agent `you` should hear of a task or a step.

    `is_at_work_on` says whether the agent is in a turn, or has handed out tasks since it got one.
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
        # If it moves the task to nobody new, its note is meant for those who have it.
        assigned = set(message.mentions[: message.assigned])
        is_a_nudge = holds_after and assigned == set(before.holders)
        return "now" if is_a_nudge and not before.behind else "deferred"
    if message.step == "done" and you == task.asker:
        # A result that has lost a race is no part of the task, so no later one would bring it.
        counts = not before.objection(message.author, "done")
        return "withheld" if counts and has_more_to_come(task, book) else "now"
    return "now"


def has_more_to_come(task: Task, book: TaskBook) -> bool:
    """Say whether this task, or another of its asker's in the same queue, is unfinished."""
    return any(each.unfinished for each in book.queue_of(task) if each.asker == task.asker)


def _urgency_of_getting(task: Task, you: str) -> Urgency:
    if task.objection(you, "taken"):
        return "obsolete"
    return "withheld" if task.behind else "now"


@frozen
class TaskNews:
    urgency: Urgency = "now"
    # The task as it stands now, if this message gives it to the agent or offers it.
    given: Task | None = None
    # What the agent then needs besides this message: the task itself, and the earlier results.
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
    """Work out what a message means to `you`.

    `is_working` and `handed_out` are called only if the message takes a task away from the agent.
    `handed_out` gives all the unfinished tasks that the agent has asked for.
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
        return TaskNews("obsolete", given=task)  # It crossed a result, or a later `assign`.
    if before and held_before and not holds_after:
        return TaskNews(when, lost=task, handed_out=handed_out_since(before))
    dropped = (each for each in book.later(task) if each.ended_by == message)
    return TaskNews(when, dropped=tuple(each for each in dropped if each.asker == you))


def to_start_from(task: Task, book: TaskBook) -> list[Message]:
    """Return a task's message, and the results of those that it came after, the latest first."""
    earlier = reversed(book.earlier(task))
    return [task.message, *(result for each in earlier for result in each.results)]
