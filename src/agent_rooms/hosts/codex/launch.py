from collections.abc import Sequence

from agent_rooms.hosts.launcher import Launcher


class CodexLauncher(Launcher):
    program = "codex"

    def runs_in_a_daemon(self) -> bool:
        return True

    def new(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return [*extra, prompt]

    def resume(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return ["resume", conversation, *extra, prompt]
