"""This module finds what this machine's person has not read.

That is everything past their read position, except their own messages.

The `PERSON` tag cannot tell their messages from those of a person on another machine, such as
`human@box`, so tagged messages are read to find out. There is no tag for the difference, because
the index is shared with running sessions of earlier releases, which would not write it.
"""

from collections.abc import Iterator

from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.names import HUMAN
from agent_rooms.core.messages.tags import PERSON, Selection
from agent_rooms.queries import history, index
from agent_rooms.store import person
from agent_rooms.store.base import Base


def messages(base: Base, room: str, after: int = 0) -> Iterator[Message]:
    """Yield a room's unread messages whose `at` is past `after`, oldest first."""
    later = history.after(base, room, max(after, person.read_up_to(base, room)))
    return (message for message in later if not _is_own(message))


def count(base: Base, room: str) -> int:
    """Count a room's unread messages. The index counts those of agents and scripts."""
    position = person.read_up_to(base, room)
    from_people = index.select(base, room, Selection((PERSON,)), position)
    from_other_people = sum(not _is_own(message) for message in from_people)
    return from_other_people + index.count(base, room, Selection(none_of=(PERSON,)), position)


def counts(base: Base) -> dict[str, int]:
    return {room: count(base, room) for room in base.room_names()}


def _is_own(message: Message) -> bool:
    return message.kind == "human" and message.author == HUMAN
