"""This module stores what the person has read and dismissed.

Each fact is a file of its own, so that commands need no lock:

- `person/read/<room>.json` holds the `at` up to which the room is read.
- `person/dismissed/<room>/<at>` marks a message that needs nothing more.
- `person/present` was last written when they pressed a key in the chat screen, whose pid it holds.
"""

import os
from contextlib import suppress

from attrs import frozen

from agent_rooms.core.errors import Refusal
from agent_rooms.core.times import END_OF_TIME, MINUTE
from agent_rooms.store.base import Base, names_in, pretty, read_value

# The person counts as watching for this long after a key, or after starting to follow the rooms.
WATCHING_LASTS = 2 * MINUTE


@frozen
class _Position:
    read: int


def read_up_to(base: Base, room: str) -> int:
    """Return the `at` up to which the person has read a room, or 0 if they have read nothing.

    A damaged position counts as none, and the next `mark_read` mends it.
    """
    with suppress(Refusal):
        position = read_value(_Position, base.path / "person/read" / f"{room}.json")
        if position and 0 < position.read < END_OF_TIME:
            return position.read
    return 0


def mark_read(base: Base, room: str, at: int) -> None:
    if at > read_up_to(base, room):
        base.replace(base.path / "person/read" / f"{room}.json", pretty(_Position(at)))


def dismiss(base: Base, room: str, at: int) -> None:
    base.replace(base.path / "person/dismissed" / room / str(at), b"")


def dismissed(base: Base, room: str) -> set[int]:
    return {int(at) for at in names_in(f"{base.path}/person/dismissed/{room}") if at.isdecimal()}


def dismissed_when(base: Base, room: str, at: int) -> int:
    """Return when a message was last dismissed, or 0 if it has not been."""
    with suppress(OSError):
        return os.stat(f"{base.path}/person/dismissed/{room}/{at}").st_mtime_ns // 1000
    return 0


def mark_present(base: Base) -> None:
    base.replace(base.path / "person/present", b"%d\n" % os.getpid())


def last_key(base: Base) -> tuple[int, bool]:
    """Return when the person last pressed a key in the chat screen, and whether it is open."""
    path, time = base.path / "person/present", 0
    with suppress(OSError, ValueError, OverflowError):
        time = path.stat().st_mtime_ns // 1000
        os.kill(int(path.read_bytes()), 0)
        return time, True
    return time, False
