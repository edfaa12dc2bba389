"""Tells an agent in Gemini CLI how to get its messages.

A server cannot start a turn there, so there is no waker. But a background command such as
`agent-rooms wait` starts one when it exits, if the user's settings allow that.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from agent_rooms.common.errors import UserError
from agent_rooms.hosts import jsonc
from agent_rooms.session.host import Host
from agent_rooms.settings import load_settings


def settings_file(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("GEMINI_CLI_HOME") or environ.get("HOME", ""), ".gemini/settings.json")


class Gemini(Host):
    program = "gemini"
    shows_channel = False
    patience = 590.0  # Gemini CLI gives up on a call at 600 s.
    default_wait = longest_wait = 570.0

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        # Set by `advice`, if a background command can wake the agent.
        self._how_to_be_woken = ""
        self._waits = 0

    def advice(self, name: str) -> str:
        """Suggest `agent-rooms wait` only if the user's settings let it wake the agent."""
        with suppress(UserError, OSError, ValueError):
            match jsonc.parse(settings_file(self._environ).read_text("utf-8-sig")):
                case {
                    "experimental": {"modelSteering": True},
                    "tools": {"shell": {"backgroundCompletionBehavior": "inject"}},
                } if load_settings(self._environ).delivery != "pull":
                    self._how_to_be_woken = (
                        f"To be woken by a mention, start `agent-rooms wait {name}` with "
                        "is_background=true, unless it is still running, and end your turn."
                    )
        return self._how_to_be_woken or super().advice(name)

    def after_wait(self, seconds: float) -> list[str]:
        """Suggest a different timeout for the next wait, and repeat how to be woken.

        Gemini CLI ends a turn in which a call, or a sequence of up to five calls, is made five
        times unchanged. A timeout that varies keeps repeated waits from counting as such a loop.
        """
        self._waits += 1
        notes = []
        if seconds > 0:
            again = f"If you wait again, pass timeout={self.longest_wait - self._waits % 60:g}."
            notes.append(f"{again} This host takes identical calls for a loop.")
        if self._how_to_be_woken:
            notes.append(self._how_to_be_woken)
        return notes
