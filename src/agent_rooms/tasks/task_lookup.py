"""Looking up tasks. A task's state is not stored: it is recomputed from the messages."""

from collections.abc import Iterable

from agent_rooms.common.times import END_OF_TIME
from agent_rooms.messages import history
from agent_rooms.messages.message import Message
from agent_rooms.messages.tags import TASK, Selection, replies_to
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store import index
from agent_rooms.store.base import Base
from agent_rooms.tasks.book import TaskBook
from agent_rooms.tasks.open_work import OpenWork
from agent_rooms.tasks.task import ENDING_STEPS, Task, task_from

_MAX_THREAD = 200


def book_of(base: Base, asked: Message, until: int = END_OF_TIME) -> TaskBook:
    """Return a task and all those linked to it by `after`, as of `until`."""
    # `asked` may not be stored yet, or may be newer than `until`.
    messages = {asked.seq: asked}
    for seq in (asked.seq, *asked.tied_to):
        if seq == asked.seq or seq not in messages:
            messages |= {m.seq: m for m in index.linked_tasks(base, asked.room, seq, until)}
    return TaskBook(sorted(messages.values(), key=lambda message: message.at))


def thread_of(base: Base, first: Message, until: int, *, whole: bool = False) -> list[Message]:
    """Return the replies to a message up to `until`, and the replies to those, oldest first."""
    found = [first]
    for message in found:
        if len(found) > _MAX_THREAD and not whole:
            break
        replies = Selection((replies_to(message.seq),))
        found += index.select(base, first.room, replies, message.at, until, sending=True)
    return sorted(found[1:], key=lambda message: message.at)


def task_of(base: Base, asked: Message, until: int = END_OF_TIME) -> Task:
    return book_of(base, asked, until).tasks[asked.seq]


def every(base: Base, room: str) -> list[Task]:
    return list(TaskBook(index.select(base, room, Selection((TASK,)))).tasks.values())


def unfinished(base: Base, room: str) -> list[Task]:
    return index.open_work(base, room).tasks


def listed(base: Base, rooms: Iterable[str], *, finished: bool = False) -> list[Task]:
    if finished:
        found = [task for room in rooms for task in every(base, room)]
    else:
        found = [task for work in index.open_work_in(base, rooms) for task in work.tasks]
    return sorted(found, key=lambda task: task.message.time)


def ended_since(base: Base, rooms: Iterable[str], since: int) -> list[Task]:
    """List the tasks that have ended since a time. Only their own messages are read."""
    found: dict[str, Task] = {}
    for room in rooms:
        for step in index.select(base, room, Selection((TASK,)), since - 1):
            asked = (
                history.message(base, room, step.reply_to) if step.step in ENDING_STEPS else None
            )
            if asked and asked.step == "new" and task_from(asked).key not in found:
                found |= {task.key: task for task in book_of(base, asked).tasks.values()}
    return [task for task in found.values() if task.ended_by and task.ended_by.time >= since]


def undelivered_results(work: OpenWork, asker: AgentRecord) -> list[Message]:
    """Return the results of an agent's tasks in one room that have not been pushed to it yet."""
    queues = (work.book.queue_of(task) for task in work.tasks if task.asker == asker.name)
    asked = (task for queue in queues for task in queue if task.asker == asker.name)
    results = {result for task in asked for result in task.results if result.is_for(asker.name)}
    complete = (m for m in work.awaited_from(asker.name) if m.step in ENDING_STEPS)
    results.update(m for m in complete if asker.is_in(m.room))  # If not, they were forwarded.
    lacking = (m for m in results if not asker.position(m.room).has("pushed", m, asker.name))
    return sorted(lacking, key=lambda message: message.at)
