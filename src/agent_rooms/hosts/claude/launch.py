from collections.abc import Sequence

from agent_rooms.hosts.launcher import Launcher


class ClaudeLauncher(Launcher):
    program = "claude"

    def new(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return [*extra]  # The server reads the name from the environment, which costs no turn.

    def resume(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        # `--continue` would take the folder's newest conversation, which may be another agent's.
        return ["--resume", conversation, *extra]
