"""The agent record: what an agent stores so that others can see it and it can resume."""

from typing import Literal

from attrs import evolve, field, frozen

from agent_rooms.common.convert import RARE, Data
from agent_rooms.delivery.position import ReadPosition
from agent_rooms.messages.names import parties

Notify = Literal["all", "mentions"]


@frozen(kw_only=True)
class MembershipChange:
    """Adds an agent to a room, removes it, or sets its `notify` level there.

    A `notify` with no `room` applies to all the agent's rooms. For an `invite`, `at` is the room's
    newest `at`, and `level` is the `notify` setting at the time.
    """

    action: Literal["invite", "kick", "notify"]
    room: str | None = None
    level: Notify = "all"
    at: int = 0


# How an agent is woken: `channel`, `unconfirmed` (an untested channel), `inbox` (the session
# socket), the name of a host with a waker of its own, or `pull`, which `locks.reach_of` may show as
# `wait`.
Reach = str

_FROM_THE_START = ReadPosition()
_KEPT_FORMER_ROOMS = 50
# These wrote formats 1 to 3, and speak a protocol below 3.
EARLIER_RELEASES = ("0.1.", "0.2.", "0.3.")


@frozen(kw_only=True)
class Origin:
    """Where an agent's session runs: enough to go to its terminal, and to bring it back."""

    # The host's command, if it is a known host.
    host: str = ""
    # The folder in which the host was started, and the host's id for the latest conversation.
    folder: str = ""
    conversation: str = ""
    tmux_socket: str = ""
    tmux_pane: str = ""


@frozen(kw_only=True)
class AgentRecord:
    """`agents/<name>.json`. The first four fields come from the earlier Node implementation."""

    name: str
    pid: int
    rooms: tuple[str, ...]
    registered_at: str = field(metadata={"key": "registeredAt"})
    positions: dict[str, ReadPosition] = field(factory=dict, metadata={"key": "places"})
    project: str = ""
    status: str = ""
    status_at: int = field(default=0, metadata={"key": "statusAt"})
    reach: str = "pull"
    version: str = ""
    # A token, new at each registration, that authenticates the agent's sends.
    key: str = ""
    # The rooms in which its chain was stopped, each with the `at` of the stop.
    stops: dict[str, int] = field(factory=dict)
    # The git repository that holds `project`, which all its worktrees share.
    repository: str = ""
    # Identifies that repository if its folder is renamed.
    repository_id: int = field(default=0, metadata=RARE)
    # When the name last moved here from another repository, and from which. Tasks from before then
    # were given to a different agent.
    moved: int = field(default=0, metadata=RARE)
    moved_from: str = field(default="", metadata=RARE)
    # The host's ids for sessions that lost the name to another, so that they can be told.
    former_sessions: tuple[str, ...] = field(default=(), metadata=RARE)
    # The host's ids for the session that holds the name. `/clear` gives it another.
    sessions: tuple[str, ...] = ()
    # Wake-ups in this conversation, and how many of them were for a mention.
    wakes: int = 0
    wakes_mentioned: int = 0
    # The rooms that it left most recently. It is still the asker of tasks that it gave there.
    former_rooms: tuple[str, ...] = field(default=(), metadata=RARE)
    # The rooms whose pin this conversation has been given, so that it can be told of a removal.
    pinned: tuple[str, ...] = field(default=(), metadata=RARE)
    origin: Origin = Origin()
    # Whether an upgrade replaced its session's files before the session had loaded them.
    outdated: bool = field(default=False, metadata=RARE)
    unknown: Data = field(factory=dict)

    @property
    def needs_restart(self) -> bool:
        """Return True if an upgrade has left its session unable to send or be woken."""
        return self.outdated or self.version.startswith(EARLIER_RELEASES)

    def without_progress(self) -> "AgentRecord":
        """Drop read positions and counters. Losing their last change only repeats a push."""
        levels = {room: ReadPosition(self.position(room).notify) for room in self.rooms}
        return evolve(self, positions=levels, wakes=0, wakes_mentioned=0, pinned=())

    def is_in(self, room: str) -> bool:
        return room in self.rooms or self.name in parties(room)

    def is_or_was_in(self, room: str) -> bool:
        return self.is_in(room) or room in self.former_rooms

    def position(self, room: str) -> ReadPosition:
        """A direct conversation that has no position yet is unread from its start."""
        return self.positions.get(room, _FROM_THE_START)

    def after_change(self, change: MembershipChange) -> "AgentRecord":
        rooms, former, positions = self.rooms, self.former_rooms, dict(self.positions)
        if change.action == "invite" and change.room and change.room not in rooms:
            rooms = (*rooms, change.room)
            former = tuple(room for room in former if room != change.room)
            positions[change.room] = ReadPosition(change.level, change.at).seen_up_to(change.at)
        elif change.action == "kick" and change.room in rooms:
            rooms = tuple(room for room in rooms if room != change.room)
            former = (*former, change.room)[-_KEPT_FORMER_ROOMS:]
            # Keep a former room's position: it determines which results to forward.
            positions = {r: p for r, p in positions.items() if r in (*rooms, *former) or parties(r)}
        elif change.action == "notify":
            for room in (room for room in rooms if change.room in (None, room)):
                positions[room] = evolve(self.position(room), notify=change.level, chosen=True)
        return evolve(self, rooms=rooms, former_rooms=former, positions=positions)
