"""The files, as a look sees them. All of it runs in a worker thread."""

from collections.abc import Iterator

from attrs import frozen

from agent_rooms.core.attention import Stretch
from agent_rooms.core.badge import Badge
from agent_rooms.core.message import Message
from agent_rooms.core.names import parties
from agent_rooms.core.selection import Selection
from agent_rooms.core.tasks import is_offered
from agent_rooms.queries import history, index, tasks
from agent_rooms.store import pauses
from agent_rooms.store.base import Base


def rooms_of(base: Base, badge: Badge) -> list[str]:
    """The rooms that the agent joined, and its direct conversations."""
    return [*badge.rooms, *(room for room in base.room_names() if badge.name in parties(room))]


def heads_of(base: Base, badge: Badge) -> dict[str, int]:
    return history.heads(base, rooms_of(base, badge))


@frozen
class StoredFiles:
    _base: Base
    _you: str
    # When the name came from another repository, whose tasks are no concern of this agent's.
    _moved: int = 0

    def is_paused(self, room: str) -> bool:
        return pauses.is_paused(self._base, room)

    def select(self, stretch: Stretch, wanted: Selection, newest_first: bool) -> Iterator[Message]:
        room, after, until = stretch.room, stretch.after, stretch.until
        return index.select(self._base, room, wanted, after, until, newest_first=newest_first)

    def count(self, stretch: Stretch, wanted: Selection) -> int:
        return index.count(self._base, stretch.room, wanted, stretch.after, stretch.until)

    def is_early(self, result: Message, until: int) -> bool:
        if result.step != "done" or not result.reply_to:
            return False
        asked = history.message(self._base, result.room, result.reply_to)
        if asked is None or asked.author != self._you:
            return False
        return tasks.task_of(self._base, asked, until).unfinished

    def is_moot(self, message: Message) -> bool:
        if self._moved and (message.step not in (None, "new") or message.is_notice):
            asked = history.message(self._base, message.room, message.reply_to)
            return asked is not None and asked.at < self._moved
        if not is_offered(message, self._you):
            return False
        return tasks.task_of(self._base, message).objection(self._you, "done") is not None
