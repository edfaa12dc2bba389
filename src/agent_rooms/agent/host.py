"""What an agent needs to know of the program that runs its model. `hosts/` has each one's."""

from typing import Protocol

from agent_rooms.core.agents.badge import Reach
from agent_rooms.core.convert import Data

MAX_WAIT = 600


class Courier(Protocol):
    """Starts a model's turn with a text. It does no batching, pacing or retrying."""

    reach: Reach
    # Whether the host confirms a post, so that a wait need not return its messages again.
    confirms: bool
    # How the model is to call our tool.
    send_tool: str

    async def check(self) -> None:
        """Raise as `post` would, if it is known that a post would fail."""

    async def post(self, text: str) -> None:
        """Raise `OSError` or `Refusal` if the host did not take it."""


class Host:
    """A host of which nothing is known, but that it speaks MCP."""

    courier: Courier | None = None
    shows_channel = True
    reads_instructions = False
    # Its id for the session, and its own record of what the session is doing.
    session = ""
    witness = ""
    # Seconds. Many hosts give up on a call at 60, and send no cancel.
    patience = 55.0
    default_wait = 50.0
    longest_wait = float(MAX_WAIT)

    def called(self, meta: Data) -> str:
        """Take in a call's `_meta`. Returns the host's id for the call, if it has one."""
        return ""

    def after_wait(self, seconds: float) -> list[str]:
        """What the result of a wait must add on this host."""
        return []

    def advice(self, name: str) -> str:
        """How this agent gets its messages when nothing can wake it."""
        return "Nothing can wake this session: call wait_for_messages to get messages."
