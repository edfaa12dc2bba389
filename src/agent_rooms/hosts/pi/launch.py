from collections.abc import Sequence

from agent_rooms.hosts.arguments import Syntax
from agent_rooms.hosts.launcher import Launcher


class PiLauncher(Launcher):
    program = "pi"
    syntax = Syntax(
        switches="""
            -p --print -c --continue -r --resume --no-session --no-tools --no-builtin-tools --no-mcp
            --no-extensions --no-skills --no-prompt-templates --no-themes --no-context-files
            --verbose -a --approve --no-approve --offline -nt -nbt -ne -ns -np -nc -na
        """,
        conversation="-c --continue -r --resume --session --session-id --fork",
        prompt="-p --print",
        has_short_words=True,
    )
    store_variables = ("PI_CODING_AGENT_SESSION_DIR", "PI_CODING_AGENT_DIR", "HOME")

    def new(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return [*extra]  # The server reads the name from the environment, which costs no turn.

    def resume(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return ["--session", conversation, *extra]


LAUNCHER = PiLauncher()
