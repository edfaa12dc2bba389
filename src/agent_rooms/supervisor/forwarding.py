"""Finding the results that must be forwarded, because their asker has left the task's room."""

from collections.abc import Iterable, Iterator
from hashlib import sha256

from attrs import frozen

from agent_rooms.common.times import END_OF_TIME
from agent_rooms.delivery.position import uncovered
from agent_rooms.delivery.waking import has_more_to_come
from agent_rooms.messages import history
from agent_rooms.messages.message import Message
from agent_rooms.messages.tags import Selection, to
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store import index
from agent_rooms.store.base import Base
from agent_rooms.supervisor import stall_words
from agent_rooms.tasks import task_lookup
from agent_rooms.tasks.task import ENDING_STEPS


@frozen
class Forward:
    """A `step` that completes or drops tasks of an absent `asker`, and the text to send it."""

    asker: str
    step: Message
    text: str

    @property
    def key(self) -> str:
        return key_of(self.asker, self.step)


def key_of(asker: str, step: Message) -> str:
    return f"forward {asker} {step.room} {step.at}"


def notice_id(subjects: Iterable[str]) -> str:
    """Derive a notice's id from what it is about, so that the hub stores a repeat only once."""
    return "notice-" + sha256("\n".join(sorted(subjects)).encode()).hexdigest()[:24]


def forwards(base: Base, everyone: Iterable[AgentRecord]) -> Iterator[Forward]:
    """Yield the results that agents missed in rooms that they left, forwarded already or not."""
    for record in everyone:
        for room in record.former_rooms:
            pushed = record.position(room).edges("pushed", "mentions")
            for after, until in uncovered(pushed, record.moved, END_OF_TIME):
                for step in index.select(base, room, Selection((to(record.name),)), after, until):
                    if step.step in ENDING_STEPS and (text := _text(base, step, record.name)):
                        yield Forward(record.name, step, text)


def _text(base: Base, step: Message, asker: str) -> str:
    """Return the text to forward for a step, or "" if there is none or more results will come."""
    asked = history.message(base, step.room, step.reply_to)
    if asked is None or asked.step != "new":
        return ""
    book = task_lookup.book_of(base, asked, step.at)
    task = book.tasks[asked.seq]
    if not asked.is_from(asker):
        dropped = [t for t in book.later(task) if t.asker == asker and t.ended_by == step]
        return stall_words.dropped_with(step, asker, dropped) if dropped else ""
    if step.step == "done" and has_more_to_come(task, book):
        return ""
    results = (result for t in book.queue_of(task) if t.asker == asker for result in t.results)
    return stall_words.forwarded(step.room, asker, list(dict.fromkeys([*results, step])))
