"""The interface between the MCP protocol layer and the tools. `SessionRouter` implements it."""

from typing import Literal, Protocol

from agent_rooms.common.convert import Data


class Service(Protocol):
    async def greet(self, client: str, version: str) -> str:
        """Return the server's instructions. Called once, before any tool call."""

    async def named(self) -> None:
        """Return once the session has taken a name."""

    def listing(self) -> list[Data]:
        """Return the tools for `tools/list`."""

    def caller(self, tool: str) -> Literal["model", "hook"] | None:
        """Return who calls this tool, or None if there is no such tool."""

    def outdated(self) -> None:
        """Note that an upgrade has left this process unable to serve a model's calls."""

    def ready(self) -> None:
        """Note that the handshake is over, so the host accepts notifications."""

    async def call(self, tool: str, arguments: Data, meta: Data) -> tuple[str, bool]:
        """Run a tool, and return its text and whether it failed. Never raises."""

    def call_cancelled(self) -> None:
        """Note that the current trio task's result won't be sent, even if `call` returned it."""
