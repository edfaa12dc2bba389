"""The interface to a host, the program that runs a model. To add one, see `hosts/__init__.py`."""

from typing import TYPE_CHECKING, Literal, Protocol

from attrs import frozen

from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError
from agent_rooms.session.agent_record import Reach
from agent_rooms.session.failure import Failure
from agent_rooms.usage.requests import Reading

if TYPE_CHECKING:
    from agent_rooms.server.tool import Context

# The longest wait that a tool call may ask for, in seconds.
MAX_WAIT = 600


@frozen
class Caller:
    """Who makes a tool call: the session that the user talks to, or one of its subagents."""

    session: str
    is_subagent: bool = False


@frozen
class HostReport:
    """What a host that has no hooks says that a session is doing."""

    # It is also `failed` while the host itself waits to try a failed request again.
    state: Literal["working", "idle", "blocked", "failed"]
    failure: Failure | None = None
    # Any value that changes when a turn begins or moves on, a subagent's included. Output of a
    # running command must not change it, or a server run in the foreground would never look hung.
    # Empty if the host cannot tell, and its turns then never count as hung.
    progress: str = ""
    # The tool call that is running, if any: the tool's name, and its command or main argument.
    tool: str = ""
    argument: str = ""
    # False if the user may have ended this turn without the host leaving a trace.
    is_sure: bool = True

    @property
    def is_in_a_turn(self) -> bool:
        return self.state in ("working", "blocked")


class HostBusyError(UserError):
    """The host is working, and will take a post when it has finished what it is doing."""


class Waker(Protocol):
    """Starts a model turn by posting a text. `Outbox` does the batching, pacing and retries."""

    reach: Reach
    # Whether the host confirms a post, so that a wait need not return its messages again.
    confirms: bool
    # This host's name for the `send_message` tool.
    send_tool: str

    async def check(self) -> None:
        """Raise as `post` would, if it is known that a post would fail."""

    async def post(self, text: str) -> None:
        """Hand a text to the host. Raise `OSError` or `UserError` if the host did not take it."""


class Host:
    """The defaults describe an unknown MCP client."""

    # The command that `start` runs to resume the session.
    program = ""
    waker: Waker | None = None
    # Whether it shows channel events to its model: `no`, `perhaps` if its user has turned them on,
    # or `unknown`.
    shows_channel: Literal["no", "perhaps", "unknown"] = "unknown"
    # Whether its model gets all of the server's instructions. If not, a result repeats the rules.
    reads_instructions = False
    session = ""
    # The path of its status file for the session, if it keeps one.
    status_file = ""
    # What its model can do to be woken although there is no waker, once `advice` has found out.
    how_to_be_woken = ""
    # The arguments that it adds to every tool call.
    own_arguments: tuple[str, ...] = ()
    # Whether `ask_activity` works. It is for a host that has no hooks.
    is_polled = False
    # Whether `read_usage` works.
    reports_usage = False
    # Whether `take_caller` can identify the caller.
    identifies_callers = False
    # After this many seconds, the result of a call may no longer reach the model. Many hosts give
    # up on a call at 60, and send no cancel.
    patience = 55.0
    # The default and the maximum length of a wait, in seconds.
    default_wait = 50.0
    longest_wait = float(MAX_WAIT)

    def shares_its_server(self, version: str) -> bool:
        """Return True if this version of the host has one server for several sessions."""
        return False

    def called(self, meta: Data) -> str:
        """Process a tool call's `_meta`, and return the host's id for the call, if it has one."""
        return ""

    async def take_caller(self, arguments: Data, meta: Data) -> Caller | None:
        """Identify the caller, and remove from `arguments` whatever was added for that purpose."""
        return None

    async def until_user_leaves(self, *, has_left_before: bool) -> bool:
        """Wait for the user to leave a session that shares its server, and return True.

        Return False if that cannot be detected. `has_left_before` is set after the first time.
        """
        return False

    async def ask_activity(self) -> HostReport | None:
        """Return None if the host does not say."""
        return None

    async def read_usage(self, position: Data) -> Reading:
        """Return the model requests since `position`, which is empty at first.

        They include those of subagents, and of the agent's earlier conversations. Each is returned
        once, even across a resume or a restart. It may raise `OSError` or `UserError`.
        """
        raise NotImplementedError

    async def answer_hook(self, arguments: Data, context: "Context") -> Data:
        """Answer a call of the hidden tool `hook`."""
        return {}

    def is_by_a_subagent(self, call: str) -> bool:
        """`call` is an id that `called` has returned."""
        return False

    async def interrupt(self) -> bool:
        """End the running turn, if the host allows that. Return True if there was one."""
        return False

    def after_wait(self, seconds: float) -> list[str]:
        """Return the lines that the result of a wait must add on this host."""
        return []

    def advice(self, name: str) -> str:
        """Tell the model how to get its messages when nothing can wake it."""
        return "Nothing can wake this session: call wait_for_messages to get messages."
