"""A host in which no server can start a turn, but a background command does when it exits."""

from collections.abc import Mapping
from contextlib import suppress

from agent_rooms.common.errors import UserError
from agent_rooms.session.host import Host
from agent_rooms.settings import load_settings


class BackgroundWaitHost(Host):
    """Tells its agent to leave `agent-rooms wait` running."""

    shows_channel = "no"
    # The argument with which its shell tool runs a command in the background.
    in_the_background: str

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ

    def starts_a_turn_on_exit(self) -> bool:
        return True

    def advice(self, name: str) -> str:
        with suppress(UserError, OSError, ValueError):
            if self.starts_a_turn_on_exit() and load_settings(self._environ).delivery != "pull":
                self.how_to_be_woken = (
                    f"To be woken by a mention, start `agent-rooms wait {name}` with "
                    f"{self.in_the_background}, unless it is still running, and end your turn."
                )
        return self.how_to_be_woken or super().advice(name)

    def after_wait(self, seconds: float) -> list[str]:
        """The command that woke the agent has exited, so it must be started again."""
        return [self.how_to_be_woken] if self.how_to_be_woken else []
