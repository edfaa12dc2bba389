from collections.abc import Mapping, Sequence
from typing import ClassVar

from agent_rooms.hosts.arguments import Syntax
from agent_rooms.hosts.launcher import Launcher


class GeminiLauncher(Launcher):
    program = "gemini"
    syntax = Syntax(
        switches="-d --debug -s --sandbox -y --yolo --screen-reader --skip-trust",
        lists="""
            -e --extensions --allowed-tools --allowed-mcp-server-names --include-directories
            --policy --admin-policy
        """,
        conversation="-r --resume --session-id --session-file",
        prompt="-p --prompt -i --prompt-interactive",
    )
    store_variables = ("GEMINI_CLI_HOME", "HOME")
    command_variables: ClassVar[Mapping[str, str]] = {"PAGER": "cat", "GIT_PAGER": "cat"}
    needs_an_id = True
    why_not_woken = ""
    after_resuming = "It hears no mention until you give it a prompt."

    def new(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return [*extra, "--session-id", conversation, "-i", prompt]

    def resume(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        # With `-i` as well, its first request would lack the history.
        return [*extra, "--resume", conversation]


LAUNCHER = GeminiLauncher()
