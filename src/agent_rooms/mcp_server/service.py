"""What the MCP server offers, apart from the protocol."""

from typing import Literal, Protocol

from agent_rooms.core.convert import Data


class Service(Protocol):
    async def greet(self, client: str) -> str:
        """The instructions for the host of this name. Called once, before any other method."""

    def listing(self) -> list[Data]:
        """The tools that a model is shown, as `tools/list` gives them."""

    def caller(self, tool: str) -> Literal["model", "hook"] | None:
        """Who calls this tool, or None if there is no such tool."""

    def ready(self) -> None:
        """The host has ended the handshake, so it takes notifications. Called once."""

    async def call(self, tool: str, arguments: Data, meta: Data) -> tuple[str, bool]:
        """The result's text, and whether it is an error. Never raises."""

    def call_cancelled(self) -> None:
        """The result of the call that this task ran is not sent, even if `call` has returned it."""
