"""Keeping one model up to date with the pins of its rooms."""

from agent_rooms.core.agents.badge import Badge
from agent_rooms.core.words import pushes
from agent_rooms.store import pins
from agent_rooms.store.base import Base


class Pinboard:
    def __init__(self, base: Base) -> None:
        self._base = base
        # The text of each room's pin, as the model was last given it.
        self._given: dict[str, str] = {}

    def forget(self) -> None:
        """Have every pin given again, since the model may have lost its context."""
        self._given = {}

    def take_news(self, badge: Badge) -> list[str]:
        """Return what the model has yet to be told. The caller must see that it gets there."""
        found = {room: pins.read(self._base, room) for room in pins.rooms(self._base)}
        current = {room: pin.text for room, pin in found.items() if pin and badge.is_in(room)}
        before, self._given = self._given, current
        gone = (room for room in before if room not in current and badge.is_in(room))
        changed = (room for room, text in current.items() if before.get(room) != text)
        return [
            *(pushes.unpinned(room, badge.name) for room in gone),
            *(pushes.pinned(room, current[room], badge.name) for room in changed),
        ]
