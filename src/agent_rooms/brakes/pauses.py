"""Stores which rooms are paused, and when each was last resumed.

A pause is a file in `paused/`. It holds the time of the request if it also ends running turns, and
is empty otherwise. A resume deletes it, and writes an `at` to `resumed/`, which lifts stopped
chains. A budget that is spent is one more pause, which no resume deletes.
"""

import os
from contextlib import suppress

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.messages.names import is_room
from agent_rooms.store.base import Base, names_in
from agent_rooms.store.room import RoomLog

# The name of the pause that covers every room. It is not a valid room name.
EVERYWHERE = "@all"
BUDGET = "@budget"
IN_ALL_ROOMS = (EVERYWHERE, BUDGET)


def is_paused(base: Base, room: str) -> bool:
    return os.access(base.paused, os.F_OK) and any(
        os.access(f"{base.paused}/{name}", os.F_OK) for name in (*IN_ALL_ROOMS, room)
    )


def is_held_by_the_budget(base: Base) -> bool:
    return os.access(f"{base.paused}/{BUDGET}", os.F_OK)


def lift_budget_hold(base: Base) -> bool:
    """Return True if there was one. This lifts neither another pause nor a stop."""
    if is_held := is_held_by_the_budget(base):
        _stamp(base, BUDGET, now())
        base.delete(base.paused / BUDGET)
    return is_held


def paused(base: Base) -> list[str]:
    """List the user's own pauses."""
    return sorted(name for name in names_in(base.paused) if name == EVERYWHERE or is_room(name))


def pause(base: Base, room: str | None, *, ends_turns: bool = False) -> None:
    marker = base.paused / (room or EVERYWHERE)
    if ends_turns or not marker.exists():
        base.retry_if_disk_full(
            lambda: base.replace(marker, b"%d\n" % now() if ends_turns else b"")
        )


def ending_turns(base: Base) -> dict[str, int]:
    """Return each pause that ends running turns, with the time at which it was asked for."""
    found = {}
    for name in (*paused(base), BUDGET):
        with suppress(OSError, ValueError):
            found[name] = int((base.paused / name).read_bytes())
    return found


def resume(base: Base, room: str | None) -> None:
    """Resume one room, or all of them, and lift the stops that were made there up to now."""
    if room and EVERYWHERE in paused(base):
        raise UserError("All rooms are paused, so one cannot resume alone. Resume with no room.")
    time = now()
    _stamp(base, room or EVERYWHERE, time)
    for name in [room] if room else base.room_names():
        # A room's `at` can be ahead of our clock, and the resume must cover its newest stop too.
        if (newest := RoomLog(base, name).head().at) > time:
            _stamp(base, name, newest)
    for name in [room] if room else paused(base):
        base.delete(base.paused / name)


def keep_lifted(base: Base, room: str, at: int) -> None:
    """Record that stops were lifted at `at`, before the message that lifted them is removed."""
    if at > resumed(base, room):
        _stamp(base, room, at)


def _stamp(base: Base, name: str, at: int) -> None:
    base.retry_if_disk_full(lambda: base.replace(base.resumed / name, b"%d\n" % at))


def resumed(base: Base, room: str) -> int:
    """Return the `at` up to which a resume has lifted a room's stops."""
    if not os.access(base.resumed, os.F_OK):
        return 0
    stamps = [0]
    for name in (room, EVERYWHERE):
        with suppress(OSError, ValueError):
            stamps.append(int((base.resumed / name).read_bytes()))
    return max(stamps)
