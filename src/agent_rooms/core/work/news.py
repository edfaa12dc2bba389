"""What a task, or a step of one, means to one agent: how urgent it is, and what must go with it."""

from collections.abc import Callable, Sequence

from attrs import frozen

from agent_rooms.core.messages.message import Message
from agent_rooms.core.work.standings import Urgency, urgency
from agent_rooms.core.work.tasks import Task, TaskBook, is_offered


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
        return TaskNews("moot", given=task)  # It crossed a result, or a later `assign`.
    if before and held_before and not holds_after:
        return TaskNews(when, lost=task, handed_out=handed_out_since(before))
    dropped = (each for each in book.later(task) if each.ended_by == message)
    return TaskNews(when, dropped=tuple(each for each in dropped if each.asker == you))


def to_start_from(task: Task, book: TaskBook) -> list[Message]:
    """Return a task's message, and the results of those that it came after, the latest first."""
    earlier = reversed(book.earlier(task))
    return [task.message, *(result for each in earlier for result in each.results)]
