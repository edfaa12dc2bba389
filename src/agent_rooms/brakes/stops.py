"""Finds the chains that are still stopped.

A stop is lifted when the user writes in its room or resumes it. The order is decided by `at`, which
is comparable only within one room.
"""

from agent_rooms.brakes import pauses
from agent_rooms.messages.tags import HISTORY, USER, Selection
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store import index
from agent_rooms.store.base import Base


def lifted(base: Base, room: str, after: int) -> int:
    """Return the `at` up to which a room's stops are lifted, by a resume or the user's message.

    Only messages later than `after` are searched, since an earlier one cannot lift a later stop.
    This also runs on event loops, so it never writes the index.
    """
    resumed = pauses.resumed(base, room)
    by_users = Selection((USER,), (HISTORY,))
    said = index.select(base, room, by_users, max(after, resumed), newest_first=True, sending=True)
    return next((message.at for message in said), resumed)


def holding(base: Base, record: AgentRecord) -> dict[str, int]:
    """Return the rooms in which an agent's chain is stopped, each with the `at` of the stop."""
    return {room: at for room, at in record.stops.items() if lifted(base, room, at) < at}
