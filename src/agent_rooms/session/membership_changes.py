"""Marker files in `steering/`, with which the user changes an agent's rooms or `notify` level.

Only the agent's own session may write its record. So every reader applies the pending markers,
until that session saves them in the record and removes them.
"""

from contextlib import suppress

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.session.agent_record import MembershipChange
from agent_rooms.store.base import Base, names_in, read_value, remove, to_json


def post(base: Base, name: str, change: MembershipChange) -> None:
    base.replace(base.membership_changes / f"{name}.{now()}.json", to_json(change))


def pending(base: Base, name: str) -> dict[str, MembershipChange]:
    """Return an agent's markers by file name, oldest first."""
    found = {}
    for marker in sorted(
        file for file in names_in(base.membership_changes) if file.startswith(f"{name}.")
    ):
        with suppress(UserError):
            if change := read_value(MembershipChange, base.membership_changes / marker):
                found[marker] = change
    return found


def clear(base: Base, markers: dict[str, MembershipChange]) -> None:
    for marker in markers:
        remove(base.membership_changes / marker)
