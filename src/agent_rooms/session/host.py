"""This module defines what an agent needs to know of its host, the program that runs its model.

The steps for adding a host are in `hosts/__init__.py`.
"""

from typing import Protocol

from attrs import frozen

from agent_rooms.common.convert import Data
from agent_rooms.session.agent_record import Reach

# The longest wait that a tool call may ask for, in seconds.
MAX_WAIT = 600


@frozen
class Caller:
    """Who makes a tool call: the session that the user talks to, or one of its subagents."""

    session: str
    is_subagent: bool = False


class Waker(Protocol):
    """A courier starts a model's turn with a text. `Outbox` batches, paces and retries for it."""

    reach: Reach
    # Whether the host confirms a post, so that a wait need not return its messages again.
    confirms: bool
    # What a post calls `send_message`, so that the model finds it on this host.
    send_tool: str

    async def check(self) -> None:
        """Raise as `post` would, if it is known that a post would fail."""

    async def post(self, text: str) -> None:
        """Hand a text to the host. Raise `OSError` or `UserError` if the host did not take it."""


class Host:
    """This describes a host. The defaults are for one of which we know only that it speaks MCP."""

    # Its command, by which `start` knows how to bring the session back.
    program = ""
    waker: Waker | None = None
    # Whether it may show channel events to its model.
    shows_channel = True
    # Whether its model gets all of the server's instructions. If not, a result repeats the rules.
    reads_instructions = False
    # Its id for the session.
    session = ""
    # The path of its own record of what the session is doing, if it keeps one.
    status_file = ""
    # Whether it has no hooks, and must be asked what the session is doing.
    is_polled = False
    # Whether `take_caller` can say who makes a call.
    names_callers = False
    # After this many seconds, the result of a call may no longer reach the model. Many hosts give
    # up on a call at 60, and send no cancel.
    patience = 55.0
    # How many seconds a wait lasts if the model does not say, and at the most.
    default_wait = 50.0
    longest_wait = float(MAX_WAIT)

    def called(self, meta: Data) -> str:
        """Take in a tool call's `_meta`, and return the host's id for the call, if it has one."""
        return ""

    async def take_caller(self, arguments: Data, meta: Data) -> Caller | None:
        """Say who makes a call, and remove from `arguments` whatever was added to say so."""
        return None

    async def until_deserted(self, *, was_deserted: bool) -> bool:
        """Wait for the user to leave a session that shares its server, and return True.

        Return False if that cannot be known. `was_deserted` says that it has happened before.
        """
        return False

    async def ask_activity(self) -> str | None:
        """Ask whether the session is `working`, `idle`, `blocked` or `failed`, if it will say."""
        return None

    async def interrupt(self) -> bool:
        """End the running turn, if the host can be told to, and say whether there was one."""
        return False

    def after_wait(self, seconds: float) -> list[str]:
        """Return the lines that the result of a wait must add on this host."""
        return []

    def advice(self, name: str) -> str:
        """Tell the model how to get its messages when nothing can wake it."""
        return "Nothing can wake this session: call wait_for_messages to get messages."
