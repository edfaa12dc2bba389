"""Keeping one model up to date with the pins of its rooms."""

from attrs import frozen

from agent_rooms.delivery import pushes
from agent_rooms.delivery.read_state import ReadState
from agent_rooms.rooms import pins
from agent_rooms.store.base import Base


@frozen
class PinNews:
    # What the model has yet to be told.
    lines: list[str]
    # The text of each room's pin, as the model will know it once it has been told.
    pins: dict[str, str]


class PinDelivery:
    def __init__(self, base: Base, read_state: ReadState) -> None:
        self._base = base
        self._read_state = read_state
        # The text of each room's pin, as the model was last given it, or "" if it may have lost it.
        self._given = dict.fromkeys(read_state.record.pinned, "")

    def forget(self) -> None:
        """Have every pin given again, since the model may have lost its context."""
        self._given = dict.fromkeys(self._given, "")

    def news(self) -> PinNews:
        """Return what has changed. It stays news until it is passed to `mark_given`."""
        record = self._read_state.record
        found = {room: pins.read(self._base, room) for room in pins.rooms(self._base)}
        current = {room: pin.text for room, pin in found.items() if pin and record.is_in(room)}
        gone = (room for room in self._given if room not in current and record.is_in(room))
        changed = (room for room, text in current.items() if self._given.get(room) != text)
        lines = [
            *(pushes.unpinned(room, record.name) for room in gone),
            *(pushes.pinned(room, current[room], record.name) for room in changed),
        ]
        return PinNews(lines, current)

    def mark_given(self, news: PinNews) -> None:
        if news.pins.keys() != self._given.keys():
            self._read_state.update(pinned=tuple(news.pins))
        self._given = news.pins

    def take_news(self) -> list[str]:
        """Return the news for a tool's result or a hook's answer, and count it as given."""
        self.mark_given(news := self.news())
        return news.lines
