"""The user's unread messages: everything past their read position, except their own."""

from collections.abc import Iterator

from agent_rooms.messages import history
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import HUMAN
from agent_rooms.messages.tags import Selection, by
from agent_rooms.store import index
from agent_rooms.store.base import Base
from agent_rooms.store.room import RoomCache, RoomLog
from agent_rooms.supervisor import user_state

_FROM_OTHERS = Selection(none_of=(by(HUMAN),))
_counts = RoomCache[int]()


def messages(base: Base, room: str, after: int = 0) -> Iterator[Message]:
    """Yield a room's unread messages whose `at` is past `after`, oldest first."""
    later = history.after(base, room, max(after, user_state.read_up_to(base, room)))
    return (message for message in later if _FROM_OTHERS.matches(message))


def _count(base: Base, room: str) -> int:
    position = user_state.read_up_to(base, room)
    return _counts.get(
        RoomLog(base, room), lambda: index.count(base, room, _FROM_OTHERS, position), position
    )


def counts(base: Base) -> dict[str, int]:
    return {room: _count(base, room) for room in base.room_names()}
