"""What an agent keeps on disk, so that others can see it and it can come back."""

from typing import Literal

from attrs import evolve, field, frozen

from agent_rooms.core.agents.steering import Notify as Notify
from agent_rooms.core.agents.steering import Steer
from agent_rooms.core.attention.position import ReadPosition
from agent_rooms.core.convert import RARE, Data
from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.names import parties

# How an agent is reached. `unconfirmed` is a channel that nobody has shown to work.
Reach = Literal["channel", "unconfirmed", "inbox", "codex", "opencode", "pull"]

_FROM_THE_START = ReadPosition()


@frozen(kw_only=True)
class Badge:
    """`agents/<name>.json`. The Node program wrote the first four fields."""

    name: str
    pid: int
    rooms: tuple[str, ...]
    registered_at: str = field(metadata={"key": "registeredAt"})
    places: dict[str, ReadPosition] = field(factory=dict)
    project: str = ""
    status: str = ""
    status_at: int = field(default=0, metadata={"key": "statusAt"})
    reach: str = "pull"
    # The last of `stops`, and all that format 1 has of them.
    stopped_in: str | None = field(default=None, metadata={"key": "stoppedIn"})
    version: str = ""
    key: str = ""
    # The rooms in which its chain was stopped, each with the `at` of the stop.
    stops: dict[str, int] = field(factory=dict)
    # The git repository that holds `project`, which all its worktrees share.
    repository: str = ""
    # When the name last came from another repository. Earlier tasks were not given to its holder.
    moved: int = field(default=0, metadata=RARE)
    moved_from: str = field(default="", metadata=RARE)
    # The host's ids for sessions that had the name until another took it, so that they can be told.
    former_sessions: tuple[str, ...] = field(default=(), metadata=RARE)
    # The host's ids for the session that holds the name. `/clear` gives it another.
    sessions: tuple[str, ...] = ()
    wakes: int = 0
    wakes_mentioned: int = 0
    unknown: Data = field(factory=dict)

    def is_in(self, room: str) -> bool:
        return room in self.rooms or self.name in parties(room)

    def place(self, room: str) -> ReadPosition:
        """A direct conversation that the agent has not looked at is unread from its start."""
        return self.places.get(room, _FROM_THE_START)

    def is_woken_by(self, message: Message) -> bool:
        """A step of a task, or a notice about one, concerns only those whom it mentions."""
        is_talk = message.step in (None, "new") and not message.is_notice
        return message.is_for(self.name) or (is_talk and self.place(message.room).notify == "all")

    def steered(self, steer: Steer) -> "Badge":
        """Joining and leaving are steers too, which the agent gives itself."""
        rooms, places = self.rooms, dict(self.places)
        if steer.action == "invite" and steer.room and steer.room not in rooms:
            rooms = (*rooms, steer.room)
            places[steer.room] = ReadPosition(steer.level, steer.at, steer.at, chosen=False)
        elif steer.action == "kick" and steer.room in rooms:
            rooms = tuple(room for room in rooms if room != steer.room)
            places.pop(steer.room, None)
        elif steer.action == "notify":
            for room in (room for room in rooms if steer.room in (None, room)):
                places[room] = evolve(self.place(room), notify=steer.level, chosen=True)
        return evolve(self, rooms=rooms, places=places)
