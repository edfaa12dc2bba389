"""Reading what `clear_room` and `archive` have moved to `archive/<room>/<time>/`."""

from collections.abc import Iterator

from agent_rooms.messages.message import Message
from agent_rooms.messages.names import is_room
from agent_rooms.store.base import Base, names_in
from agent_rooms.store.room import RoomLog


def rooms(base: Base) -> list[str]:
    return sorted(filter(is_room, names_in(base.archive)))


def newest_first(base: Base, room: str) -> Iterator[Message]:
    for time in sorted(names_in(base.archive / room), reverse=True):
        log = RoomLog(base, room, base.archive / room / time)
        listing = log.listing()
        yield from filter(None, map(log.read, reversed(listing.slots)))
        yield from filter(None, map(log.read_file, reversed(listing.legacy)))
