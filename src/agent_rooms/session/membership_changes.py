"""Steering markers are how the person asks for a change to an agent's badge.

Only the name's holder may write the badge itself. So every reader applies the markers to the badge
that it reads, until the holder writes them into the badge and removes them.
"""

from contextlib import suppress

from agent_rooms.clock import now
from agent_rooms.common.errors import Refusal
from agent_rooms.session.agent_record import Steer
from agent_rooms.store.base import Base, names_in, read_value, remove, to_json


def post(base: Base, name: str, steer: Steer) -> None:
    base.replace(base.steering / f"{name}.{now()}.json", to_json(steer))


def pending(base: Base, name: str) -> dict[str, Steer]:
    """Return an agent's markers by file name, oldest first."""
    found = {}
    for marker in sorted(file for file in names_in(base.steering) if file.startswith(f"{name}.")):
        with suppress(Refusal):
            if steer := read_value(Steer, base.steering / marker):
                found[marker] = steer
    return found


def clear(base: Base, markers: dict[str, Steer]) -> None:
    for marker in markers:
        remove(base.steering / marker)
