"""Reading what `clear_room` and `archive` have moved to `archive/<room>/<time>/`."""

from collections.abc import Iterator
from pathlib import Path

from agent_rooms.common.errors import UserError
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import is_room
from agent_rooms.store.base import Base, names_in
from agent_rooms.store.room import RoomLog, is_message_file


def rooms(base: Base) -> list[str]:
    return sorted(filter(is_room, names_in(base.archive)))


def _logs(base: Base, room: str) -> Iterator[RoomLog]:
    for time in sorted(names_in(base.archive / room), reverse=True):
        yield RoomLog(base, room, base.archive / room / time)


def damaged(base: Base, room: str) -> Iterator[Path]:
    """Yield the archived files of a room that `newest_first` skips."""
    for log in _logs(base, room):
        for name in sorted(filter(is_message_file, names_in(log.path))):
            try:
                log.load(name, remember=False)
            except UserError:
                yield log.path / name


def newest_first(base: Base, room: str) -> Iterator[Message]:
    for log in _logs(base, room):
        listing = log.listing()
        yield from filter(None, map(log.read, reversed(listing.slots)))
        yield from filter(None, map(log.read_file, reversed(listing.legacy)))
