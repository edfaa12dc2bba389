"""What an agent keeps on disk, so that others can see it and it can come back."""

from collections.abc import Iterable
from typing import Literal

from attrs import evolve, field, frozen

from agent_rooms.core.message import Message
from agent_rooms.core.names import parties

Notify = Literal["all", "mentions"]
# How an agent is reached. `unconfirmed` is a channel that nobody has shown to work.
Reach = Literal["channel", "unconfirmed", "inbox", "pull"]

_MAX_SKIPPED = 50


@frozen
class Place:
    """An agent's position in one room, as `at` values.

    Everything up to `read` has been read, with two kinds of exception. `seen` were handed over
    ahead of their turn, as mentions and answers are. `skipped` were withheld by a stop.
    """

    notify: str = "all"
    joined: int = 0
    read: int = 0
    seen: tuple[int, ...] = ()
    skipped: tuple[int, ...] = ()

    @property
    def unread_after(self) -> int:
        return min(self.skipped) - 1 if self.skipped else self.read

    def has_read(self, at: int) -> bool:
        return at in self.seen or (at <= self.read and at not in self.skipped)

    def read_up_to(self, at: int, skipping: Iterable[int] = ()) -> "Place":
        read = max(self.read, at)
        skipped = sorted({s for s in skipping if s <= read and not self.has_read(s)})
        seen = tuple(other for other in self.seen if other > read)
        return evolve(self, read=read, seen=seen, skipped=tuple(skipped[-_MAX_SKIPPED:]))

    def having_seen(self, at: int) -> "Place":
        if at in self.skipped:
            return evolve(self, skipped=tuple(other for other in self.skipped if other != at))
        return self if self.has_read(at) else evolve(self, seen=(*self.seen, at))


@frozen(kw_only=True)
class Badge:
    """`agents/<name>.json`. The Node program wrote the first four fields."""

    name: str
    pid: int
    rooms: tuple[str, ...]
    registered_at: str = field(metadata={"key": "registeredAt"})
    places: dict[str, Place] = field(factory=dict)
    project: str = ""
    status: str = ""
    status_at: int = field(default=0, metadata={"key": "statusAt"})
    reach: str = "pull"
    stopped_in: str | None = field(default=None, metadata={"key": "stoppedIn"})
    version: str = ""
    key: str = ""

    def is_in(self, room: str) -> bool:
        return room in self.rooms or self.name in parties(room)

    def place(self, room: str) -> Place:
        """A direct conversation that the agent has not looked at is unread from its start."""
        return self.places.get(room, Place())

    def is_woken_by(self, message: Message) -> bool:
        return message.is_for(self.name) or self.place(message.room).notify != "mentions"
