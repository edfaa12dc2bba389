"""An agent's backlog, read from the stored rooms. All of it may run in a worker thread."""

from collections.abc import Iterator, Mapping

from attrs import frozen

from agent_rooms.core.agents.badge import Badge
from agent_rooms.core.agents.steering import Steer
from agent_rooms.core.attention import showing
from agent_rooms.core.attention.attention import Attention
from agent_rooms.core.attention.backlog import Backlog
from agent_rooms.core.attention.position import Range
from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.names import parties
from agent_rooms.core.messages.tags import Selection
from agent_rooms.core.work.tasks import is_offered
from agent_rooms.queries import history, index, stops, task_lookup
from agent_rooms.store import badges, pauses
from agent_rooms.store.base import Base


def rooms_of(base: Base, badge: Badge) -> list[str]:
    """List the rooms that an agent has joined, and its direct conversations."""
    return [*badge.rooms, *(room for room in base.room_names() if badge.name in parties(room))]


def heads_of(base: Base, badge: Badge) -> dict[str, int]:
    return history.heads(base, rooms_of(base, badge))


def backlog_of(base: Base, attention: Attention, heads: Mapping[str, int] | None = None) -> Backlog:
    """Open an agent's backlog. Without `heads`, it reaches as far as the files do."""
    badge = attention.badge
    files = StoredFiles(base, badge.name, badge.moved)
    return Backlog(attention, files, heads_of(base, badge) if heads is None else heads)


def has_waking_mention(base: Base, name: str) -> bool:
    """Say whether a wait of this agent's would return at once, if only mentions woke it."""
    if (badge := badges.read(base, name)) is None:  # A reset takes the badge away for a moment.
        return False
    heads = heads_of(base, badge)
    attention = Attention(badge.steered(Steer(action="notify", level="mentions")), heads)
    for room in heads:
        attention.lift(room, stops.lifted(base, room, 0))
    backlog = backlog_of(base, attention, heads)
    return showing.unread(backlog, with_repeats=True, trust_pushes=False).wakes


@frozen
class StoredFiles:
    """The `Files` that a `Backlog` reads, for one agent."""

    _base: Base
    _you: str
    # When the name came from another repository, whose tasks are no concern of this agent's.
    _moved: int = 0

    def is_paused(self, room: str) -> bool:
        return pauses.is_paused(self._base, room)

    def select(self, within: Range, wanted: Selection, newest_first: bool) -> Iterator[Message]:
        room, after, until = within.room, within.after, within.until
        return index.select(self._base, room, wanted, after, until, newest_first=newest_first)

    def count(self, within: Range, wanted: Selection) -> int:
        return index.count(self._base, within.room, wanted, within.after, within.until)

    def is_early(self, result: Message, until: int) -> bool:
        if result.step != "done" or not result.reply_to:
            return False
        asked = history.message(self._base, result.room, result.reply_to)
        if asked is None or asked.author != self._you:
            return False
        return task_lookup.task_of(self._base, asked, until).unfinished

    def is_moot(self, message: Message) -> bool:
        if self._moved and (message.step not in (None, "new") or message.is_notice):
            asked = history.message(self._base, message.room, message.reply_to)
            return asked is not None and asked.at < self._moved
        if not is_offered(message, self._you):
            return False
        return task_lookup.task_of(self._base, message).objection(self._you, "done") is not None
