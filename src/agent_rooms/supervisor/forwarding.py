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
from agent_rooms.tasks.task import ENDING_STEPS, FAILED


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
            mine = Selection((to(record.name),))
            gaps = uncovered(pushed, record.moved, END_OF_TIME)
            missed = (m for gap in gaps for m in index.select(base, room, mine, *gap))
            steps = (m for m in missed if m.step in (*ENDING_STEPS, FAILED))
            yield from _forwards_of(base, steps, record.name)


def _forwards_of(base: Base, missed: Iterable[Message], asker: str) -> Iterator[Forward]:
    """Forward each step once: at once, or with the last result of its queue."""
    withheld: list[tuple[Message, list[Message]]] = []
    for step in missed:
        asked = history.message(base, step.room, step.reply_to)
        if asked is None or asked.step != "new":
            continue
        book = task_lookup.book_of(base, asked, step.at)
        task, texts = book.tasks[asked.seq], []
        if asked.is_from(asker):
            withheld.append((step, [*task.failed_in(step), *task.new_to_its_asker(step), step]))
            if step.step == "done" and has_more_to_come(task, book):
                continue
        elif dropped := [t for t in book.later(task) if t.asker == asker and t.ended_by == step]:
            texts.append(stall_words.dropped_with(step, asker, dropped))
        else:
            continue
        due = [m for each, messages in withheld if each.reply_to in book.tasks for m in messages]
        withheld = [each for each in withheld if each[0].reply_to not in book.tasks]
        texts += [stall_words.forwarded(step.room, asker, due)] if due else []
        yield Forward(asker, step, "\n".join(texts))
