"""This module defines what the MCP server offers. `server/session_router.py` implements it."""

from typing import Literal, Protocol

from agent_rooms.common.convert import Data


class Service(Protocol):
    async def greet(self, client: str, version: str) -> str:
        """Return the instructions for the host so named. This is called once, and first."""

    async def named(self) -> None:
        """Return once the session has taken a name."""

    def listing(self) -> list[Data]:
        """Return the tools that a model is shown, as `tools/list` gives them."""

    def caller(self, tool: str) -> Literal["model", "hook"] | None:
        """Say who calls this tool, or return None if there is no such tool."""

    def outdated(self) -> None:
        """Note that an upgrade has left this process unable to serve a model's calls."""

    def ready(self) -> None:
        """Note that the host has ended the handshake, and so takes notifications."""

    async def call(self, tool: str, arguments: Data, meta: Data) -> tuple[str, bool]:
        """Run a tool, and return the result's text and whether it is an error. It never raises."""

    def call_cancelled(self) -> None:
        """Note that the result of this task's call is not sent, even if `call` has returned it."""
