"""This module starts Codex. Its daemon gives every server the first one's variables."""

from collections.abc import Sequence

from agent_rooms.hosts.launcher import Launcher


class CodexLauncher(Launcher):
    program = "codex"

    def passes_the_space(self) -> bool:
        return False

    def new(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return [*extra, prompt]

    def resume(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return ["resume", conversation, *extra, prompt]
