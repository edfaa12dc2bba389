from collections.abc import Sequence

from agent_rooms.hosts.launcher import Launcher


class CodexLauncher(Launcher):
    program = "codex"

    def passes_space(self) -> bool:
        return False  # The daemon gives every server the first session's variables.

    def new(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return [*extra, prompt]

    def resume(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return ["resume", conversation, *extra, prompt]
