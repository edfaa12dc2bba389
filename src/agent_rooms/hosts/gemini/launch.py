from collections.abc import Sequence

from agent_rooms.hosts.launcher import Launcher


class GeminiLauncher(Launcher):
    program = "gemini"
    needs_an_id = True
    after_resuming = "It hears no mention until you give it a prompt."

    def new(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return [*extra, "--session-id", conversation, "-i", prompt]

    def resume(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        # With `-i` as well, its first request would lack the history.
        return [*extra, "--resume", conversation]
