"""Receipts: whether a message is kept, pushed, seen or answered, for each name that it mentions."""

from collections.abc import Iterator

from agent_rooms.delivery.position import STAGES
from agent_rooms.messages.answers import answers, asks
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import ALL, HUMAN, SCRIPT, is_user
from agent_rooms.messages.reports import Receipt, ReceiptStage
from agent_rooms.messages.tags import USER, Selection, by
from agent_rooms.messages.unanswered import Which
from agent_rooms.session import agent_records
from agent_rooms.store import index
from agent_rooms.store.base import Base
from agent_rooms.tasks import task_lookup


def receipts(base: Base, message: Message) -> list[Receipt]:
    """Return a receipt for each name mentioned. `@all` means the members who had joined by then."""
    names = [name for name in message.mentions if name not in (ALL, SCRIPT)]
    if ALL in message.mentions:
        names += [
            record.name
            for record in agent_records.read_all(base)
            if record.is_in(message.room) and record.position(message.room).joined < message.at
        ]
    others = (name for name in dict.fromkeys(names) if name != message.sender)
    return [Receipt(name, _stage(base, message, name)) for name in others]


def _stage(base: Base, message: Message, name: str) -> ReceiptStage:
    if _is_answered(base, message, name):
        return "answered"
    record = None if name == HUMAN else agent_records.read(base, name)
    if record and record.is_in(message.room) and record.position(message.room).joined < message.at:
        position = record.position(message.room)
        return next(
            (each for each in reversed(STAGES) if position.has(each, message, name)), "kept"
        )
    return "kept"


def _is_answered(base: Base, message: Message, name: str) -> bool:
    """This must agree with `who` and `inbox` for any mention that they would list."""
    if message in index.open_work(base, message.room).awaited_from(name):
        return False
    if index.unanswered(base, message.room, Which(exactly=[(name, message.seq)])):
        return False
    if name in message.answered:
        return True
    if name in message.mentions and not is_user(name) and not message.step and asks(message, name):
        return True
    if message.step == "new" and not task_lookup.task_of(base, message).unfinished:
        return True
    return any(answers(later, message) for later in _written_after(base, message, name))


def _written_after(base: Base, message: Message, name: str) -> Iterator[Message]:
    """The users of all machines share one tag, so the author is checked as well."""
    tag = USER if is_user(name) else by(name)
    tagged = index.select(base, message.room, Selection((tag,)), message.at)
    return (later for later in tagged if later.author == name)
