"""Notices for agents affected by two steps that crossed between machines, or by a reopening.

A step mentions only the holders and askers that its own machine knew of. If it crossed another
step, it may also end the work of a new holder, or stop a task that had started behind it.
"""

from collections.abc import Iterable, Iterator

import trio

from agent_rooms.clock import now
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.messages import history
from agent_rooms.messages.message import TASK_FORMAT, Draft, Message
from agent_rooms.messages.names import ALL, SCRIPT, is_remote
from agent_rooms.store.base import Base
from agent_rooms.tasks import task_lookup, task_words
from agent_rooms.tasks.task import CROSSED, REQUEUED, Task


def notice(task: Task, cause: Message, names: list[str], *, drops: bool) -> Draft:
    """Make the notice about a task that `cause` changed. Its id makes resending harmless.

    With `drops`, the notice is also a `dropped` step, so that every machine ends the task.
    """
    words = task_words.stopped_with_earlier if drops else task_words.lost_to_a_crossed_step
    if task.behind:
        words = task_words.queued_again
    return Draft(
        room=cause.room,
        text=words(task),
        id=f"{CROSSED}-{cause.at}-{task.message.at}",
        since=min(cause.at, now()),
        mentions=tuple(dict.fromkeys(n for n in names if n != SCRIPT and not is_remote(n))),
        reply_to=task.message.seq,
        extra={"notice": CROSSED},
    ).as_step("dropped" if drops else None)


def requeued(task: Task, cause: Message, names: Iterable[str]) -> Draft:
    """Make the notice that gives a task to `names` again, once it can start.

    They have had the message that first gave it, or passed over it while the task was dropped.
    """
    return Draft(
        room=cause.room,
        text=task_words.REQUEUED_TEXT,
        id=f"{REQUEUED}-{cause.at}-{task.message.at}",
        since=min(cause.at, now()),
        mentions=tuple(names),
        reply_to=task.message.seq,
    ).with_extra(notice=REQUEUED, task=REQUEUED, format=TASK_FORMAT)


def after_reopening(base: Base, asked: Message, step: Message) -> list[Draft]:
    """Return a notice for each later task that a reopening has put back in the queue."""
    book = task_lookup.book_of(base, asked, step.at - 1)
    unqueued = [each for each in book.later(book.tasks[asked.seq]) if not each.behind]
    book.add(step)
    tasks = (book.tasks[each.message.seq] for each in unqueued)
    return [requeued(task, step, task.holders or [ALL]) for task in tasks if task.behind]


async def tell_of(hub: HubClient, imported: Message) -> None:
    """Send any notices that an imported task or step requires."""
    if "context" in imported.extra:
        for draft in await trio.to_thread.run_sync(list, _notices(hub.base, imported)):
            await hub.send(draft)


def _notices(base: Base, step: Message) -> Iterator[Draft]:
    asked = step if step.step == "new" else history.message(base, step.room, step.reply_to)
    if asked is None or asked.step != "new" or (asked is step and not step.after):
        return
    book = task_lookup.book_of(base, asked, step.at - 1)
    if asked is step:
        if not (task := book.tasks[step.seq]).unfinished:
            yield notice(task, step, [], drops=True)
        return
    before = [task for task in book.tasks.values() if task.unfinished]
    book.add(step)
    for was in before:
        task = book.tasks[was.message.seq]
        # The holders of a queued task have not been given it yet.
        lost = [name for name in was.holders if name not in task.holders and not was.behind]
        if task.message.seq == asked.seq:
            draft = notice(task, step, [n for n in lost if n not in step.mentions], drops=False)
            if draft.mentions:
                yield draft
        elif task.behind and not was.behind:
            draft = notice(task, step, list(was.holders), drops=False)
            if draft.mentions:
                yield draft
            if draft.mentions or not task.holders:
                yield requeued(task, step, draft.mentions or [ALL])
        elif not task.unfinished:
            unaware = [] if task.asker in step.mentions else [task.asker]
            draft = notice(task, step, lost + unaware, drops=True)
            if draft.mentions or not was.behind:
                yield draft
