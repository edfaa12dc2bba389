"""Read-only views of agents and rooms, for listings and JSON output."""

from typing import Literal

from attrs import field, frozen

from agent_rooms.common.convert import RARE
from agent_rooms.usage.requests import Tokens

State = Literal["alive", "suspended", "offline"]


@frozen
class Activity:
    """A live agent's reported state, such as `working` or `idle`."""

    state: str
    since: int
    # False if the state may have ended without a report.
    sure: bool
    has_background_job: bool = field(default=False, metadata=RARE)


@frozen
class UnansweredMention:
    room: str
    seq: int | None
    by: str
    ts: str


@frozen(kw_only=True)
class AgentView:
    name: str
    state: State
    pid: int | None = None
    rooms: tuple[str, ...] = ()
    project: str = ""
    status: str = ""
    status_ts: str | None = None
    reach: str = "pull"
    stopped_in: str | None = None
    version: str = ""
    unanswered: tuple[UnansweredMention, ...] = ()
    unanswered_count: int = 0
    # How many of those nothing is being done about. The listings for the user show this.
    unattended_count: int = field(default=0, metadata=RARE)
    stops: tuple[str, ...] = ()
    branch: str | None = None
    # Commits that no other local branch contains, and uncommitted files. Only `who` reads them.
    unmerged: int | None = None
    uncommitted: int | None = None
    activity: str | None = None
    activity_ts: str | None = None
    activity_sure: bool = False
    # `hung`, `blocked`, `failed` or `limited`, and the call or the host's error that is the cause.
    stuck: str | None = None
    cause: str | None = None
    wakes: int = 0
    wakes_mentioned: int = 0
    # None if unknown. The cost is at list prices.
    tokens: Tokens | None = None
    cost_usd: float | None = None
    # The command that attaches to its terminal or restarts it. None for a remote agent.
    command: str | None = None


@frozen(kw_only=True)
class RoomView:
    room: str
    members: tuple[str, ...]
    last_seq: int | None
    last_ts: str | None
    paused: bool
