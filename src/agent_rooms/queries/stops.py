"""Which stopped chains still hold. Each room has its own clock, its `at`."""

from agent_rooms.core.agents.badge import Badge
from agent_rooms.core.messages.tags import PERSON, Selection
from agent_rooms.queries import index
from agent_rooms.store import pauses
from agent_rooms.store.base import Base


def lifted(base: Base, room: str, after: int) -> int:
    """The `at` up to which a room's stops are lifted. What a person said before `after` is moot."""
    resumed = pauses.resumed(base, room)
    said = index.select(base, room, Selection((PERSON,)), max(after, resumed), newest_first=True)
    return next((message.at for message in said), resumed)


def holding(base: Base, badge: Badge) -> dict[str, int]:
    """The rooms in which an agent's chain is stopped, each with the `at` of the stop."""
    return {room: at for room, at in badge.stops.items() if lifted(base, room, at) < at}
