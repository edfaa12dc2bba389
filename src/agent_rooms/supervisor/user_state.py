"""What the user has read and dismissed. Each fact has its own file, so commands need no lock.

- `person/read/<room>.json` holds the `at` up to which the room is read.
- `person/dismissed/<room>/<at>` marks a dismissed message. A task can need the user again, as when
  another holder stalls, so the file lists the keys of the inbox items that were dismissed.
- `person/present` holds the time of their last key press in the chat screen.
"""

from collections.abc import Sequence
from contextlib import suppress

from attrs import frozen

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.common.times import END_OF_TIME, MINUTE
from agent_rooms.messages.message import Message
from agent_rooms.store.base import Base, names_in, read_value, to_json
from agent_rooms.store.room import RoomLog

# The user counts as watching for this long after a key press, or after starting to follow rooms.
WATCHING_LASTS = 2 * MINUTE


@frozen
class _Position:
    read: int


def read_up_to(base: Base, room: str) -> int:
    """Return the `at` up to which the user has read a room, or 0 if unknown or damaged."""
    with suppress(UserError):
        position = read_value(_Position, f"{base.path}/person/read/{room}.json")
        if position and 0 < position.read < END_OF_TIME:
            return position.read
    return 0


def mark_read(base: Base, room: str, at: int) -> None:
    """Move the read position to `at`, but not past a damaged message that is still unread."""
    log, position = RoomLog(base, room), read_up_to(base, room)
    damaged = (log.times_around(seq) for seq in log.ever_damaged() if not log.read(seq))
    at = min([at, *(after for after, until in damaged if until > position)])
    if at > position:
        path = base.path / "person/read" / f"{room}.json"
        base.replace(path, to_json(_Position(at)), durable=False)


def dismiss(base: Base, room: str, at: int, item_keys: Sequence[str] = ()) -> None:
    """Dismiss these inbox items about a message. With no keys, dismiss all, even future ones."""
    path = base.path / "person/dismissed" / room / str(at)
    keys = {*item_keys, *_dismissed_keys(base, room, at)} if item_keys else set()
    base.replace(path, "".join(f"{key}\n" for key in sorted(keys)).encode())


def dismissed(base: Base, room: str) -> set[int]:
    """Return the `at` of each message that has a dismissed inbox item."""
    return {int(at) for at in names_in(f"{base.path}/person/dismissed/{room}") if at.isdecimal()}


def covers(base: Base, room: str, at: int, key: str) -> bool:
    """Return True if a message's dismissal applies to the inbox item with this key."""
    keys = _dismissed_keys(base, room, at)
    return not keys or key in keys


def key_of(kind: str, message: Message) -> str:
    """Return the key of an inbox item that is about a single message."""
    return f"{kind} {message.room} {message.at}"


def _dismissed_keys(base: Base, room: str, at: int) -> list[str]:
    with suppress(OSError):
        path = base.path / "person/dismissed" / room / str(at)
        return path.read_text("utf-8", "replace").splitlines()
    return []


def mark_present(base: Base) -> None:
    base.replace(base.path / "person/present", b"%d\n" % now(), durable=False)


def last_key(base: Base) -> int:
    with suppress(OSError, ValueError):
        return int((base.path / "person/present").read_bytes())
    return 0
