"""Stops a shared room while one of its files is damaged.

Readers skip such a file. Its message would then never be published, and a step of its task would be
sent as a plain message, so the machines would disagree permanently.
"""

from agent_rooms.common.errors import UserError
from agent_rooms.messages import history
from agent_rooms.store.base import Base


class DamagedFile(UserError):
    """A file of the room is damaged, or was when it was read."""


class DamageCheck:
    def __init__(self, base: Base, room: str) -> None:
        self._base, self._room = base, room
        self._earlier = set(history.ever_damaged(base, room))

    def __call__(self) -> None:
        """Raise `DamagedFile` if a reader may have skipped a file since this check was created."""
        for seq in history.ever_damaged(self._base, self._room):
            if seq not in self._earlier or not history.message(self._base, self._room, seq):
                raise DamagedFile(f"the file of message {seq} is damaged; repair it or delete it")


def has_damage(base: Base, room: str) -> bool:
    return not all(history.message(base, room, seq) for seq in history.ever_damaged(base, room))
