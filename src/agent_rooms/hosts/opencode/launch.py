"""This module starts OpenCode."""

from collections.abc import Sequence

from agent_rooms.hosts.launcher import Launcher


class OpenCodeLauncher(Launcher):
    program = "opencode"

    def new(self, theirs: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return [*theirs, "--prompt", prompt]

    def resume(self, theirs: Sequence[str], prompt: str, conversation: str) -> list[str]:
        # Version 1 drops the prompt here, and takes the name from the environment.
        return [*theirs, "--session", conversation, "--prompt", prompt]
