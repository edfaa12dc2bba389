"""This module finds tasks, and derives their state from the messages each time."""

from collections.abc import Iterable
from itertools import chain

from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.tags import TASK, Selection, step_of
from agent_rooms.core.times import END_OF_TIME
from agent_rooms.core.work.tasks import Task, task_from
from agent_rooms.queries import index
from agent_rooms.store.base import Base
from agent_rooms.store.room import RoomLog

# With fewer tasks and steps than this, reading them all is as quick as keeping a note.
_WORTH_A_NOTE = 64
_WORK = Selection((TASK,))


def task_of(base: Base, message: Message, until: int = END_OF_TIME) -> Task:
    """Return the task that `message` opened, as it stood at `until`.

    Sending a step depends on this, so it neither writes the index nor waits for it.
    """
    wanted = Selection((step_of(message.seq),))
    steps = index.select(base, message.room, wanted, message.at, until, sending=True)
    return task_from(message, steps)


def _apply(tasks: dict[int | None, Task], message: Message) -> None:
    if message.step == "new":
        tasks[message.seq] = task_from(message)
    elif message.reply_to in tasks:
        tasks[message.reply_to] = tasks[message.reply_to].after(message)


def every(base: Base, room: str) -> list[Task]:
    """List all of a room's tasks, finished or not."""
    tasks: dict[int | None, Task] = {}
    for message in index.select(base, room, _WORK):
        _apply(tasks, message)
    return list(tasks.values())


def unfinished(base: Base, room: str) -> list[Task]:
    """List a room's unfinished tasks.

    A note in the index saves reading the finished ones again. It holds an `at`, how many tasks and
    steps there were up to it, and the `seq` of those among them that belong to a task that was
    unfinished then. The note is void once any of the counted messages has been removed.
    """
    log = RoomLog(base, room)
    at, total, *noted_seqs = index.note(log) or (0, 0)
    if at and index.count(base, room, _WORK, 0, at) != total:
        at, total, noted_seqs = 0, 0, []
    noted_total = total
    tasks: dict[int | None, Task] = {}
    # For each unfinished task, the `seq` of its own message and of its steps.
    parts: dict[int | None, list[int]] = {}
    noted = filter(None, map(log.read, noted_seqs))
    for message in chain(noted, index.select(base, room, _WORK, at)):
        if message.at > at:
            at, total = message.at, total + 1
        _apply(tasks, message)
        seq = message.seq if message.step == "new" else message.reply_to
        if seq in tasks:
            parts.setdefault(seq, []).append(message.seq or 0)
            if not tasks[seq].unfinished:
                del tasks[seq], parts[seq]
    if total - noted_total > _WORTH_A_NOTE:
        index.keep_note(log, [at, total, *sorted(chain(*parts.values()))])
    return list(tasks.values())


def listed(base: Base, rooms: Iterable[str], *, finished: bool = False) -> list[Task]:
    """List the unfinished tasks of several rooms, oldest first. `finished` adds the others."""
    found = (task for room in rooms for task in (every if finished else unfinished)(base, room))
    return sorted(found, key=lambda task: task.message.time)
