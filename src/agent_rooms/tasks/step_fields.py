"""What a step records about its sender's intent, so that a race cannot change its meaning.

    reopens   The sender of an `assign` knew that the task had ended.
    started   The later tasks that had started by then, and so do not wait for it again.
    accepts   The results whose check failed, and that this `done` accepts.

The last two name messages by `origin_at`, which is the same on every machine.
"""

from agent_rooms.brakes import pauses
from agent_rooms.common.convert import Data
from agent_rooms.messages.message import Draft
from agent_rooms.messages.names import is_remote, is_user
from agent_rooms.session import agent_records, locks
from agent_rooms.store.base import Base
from agent_rooms.tasks.book import TaskBook
from agent_rooms.tasks.remote import origin_at
from agent_rooms.tasks.task import Task

# `extra` holds 4 KiB. Any further tasks wait again.
_MAX_STARTED = 100


def of(base: Base, draft: Draft, task: Task, book: TaskBook) -> Data:
    if draft.step == "assign" and not task.unfinished:
        later = book.later(task)
        started = (origin_at(each.message) for each in later if _has_started(base, each, book))
        return {"reopens": True, "started": list(started)[:_MAX_STARTED]}
    if draft.step == "done" and task.is_ended_for_all(draft.author, "done"):
        failed = (task.last_submitted(name) for name in task.holders if not task.checking(name))
        return {"accepts": [origin_at(each) for each in failed if each]}
    return {}


def _has_started(base: Base, task: Task, book: TaskBook) -> bool:
    """Return True if a task is not queued, and one of its holders may have heard so."""

    def may_have_heard(name: str) -> bool:
        record = None if is_remote(name) or is_user(name) else agent_records.read(base, name)
        if record is None:
            return True
        # A live agent saves its read position late, and is about to be woken in any case.
        is_woken = locks.is_held(base, name) and not pauses.is_paused(base, task.message.room)
        position = record.position(task.message.room)
        return is_woken or all(position.has("pushed", m, name) for m in book.givers(task, name))

    return not task.behind and any(map(may_have_heard, task.holders))
