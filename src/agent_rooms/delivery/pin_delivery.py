"""Telling a model when the pin of one of its rooms changes."""

from attrs import frozen

from agent_rooms.delivery import pushes
from agent_rooms.delivery.read_state import ReadState
from agent_rooms.rooms import pins
from agent_rooms.store.base import Base


@frozen
class PinNews:
    lines: list[str]
    # Each room's pin once `lines` have been delivered.
    pins: dict[str, str]


class PinDelivery:
    def __init__(self, base: Base, read_state: ReadState) -> None:
        self._base = base
        self._read_state = read_state
        # Each room's pin as last delivered, or "" if the model may have lost it.
        self._given = dict.fromkeys(read_state.record.pinned, "")

    def forget(self) -> None:
        """Deliver every pin again, since the model may have lost its context."""
        self._given = dict.fromkeys(self._given, "")

    def news(self) -> PinNews:
        """Return the changes since the last `mark_given`."""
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
        self.mark_given(news := self.news())
        return news.lines
