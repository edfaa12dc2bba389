"""Tells an agent in Gemini CLI how to get its messages.

A server cannot start a turn there, so there is no waker. But a background command such as
`agent-rooms wait` starts one when it exits, if the user's settings allow that.
"""

from collections.abc import Mapping
from pathlib import Path

from agent_rooms.hosts import jsonc
from agent_rooms.hosts.background_wait import BackgroundWaitHost


def settings_file(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("GEMINI_CLI_HOME") or environ.get("HOME", ""), ".gemini/settings.json")


class Gemini(BackgroundWaitHost):
    program = "gemini"
    in_the_background = "is_background=true"
    own_arguments = ("wait_for_previous",)
    patience = 590.0  # Gemini CLI gives up on a call at 600 s.
    default_wait = longest_wait = 570.0
    _waits = 0

    def starts_a_turn_on_exit(self) -> bool:
        match jsonc.parse(settings_file(self._environ).read_text("utf-8-sig")):
            case {
                "experimental": {"modelSteering": True},
                "tools": {"shell": {"backgroundCompletionBehavior": "inject"}},
            }:
                return True
        return False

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
        return [*notes, *super().after_wait(seconds)]


HOST = Gemini
