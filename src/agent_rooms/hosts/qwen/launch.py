from collections.abc import Mapping, Sequence
from typing import ClassVar

from agent_rooms.hosts.arguments import Syntax
from agent_rooms.hosts.launcher import Launcher


class QwenLauncher(Launcher):
    program = "qwen"
    syntax = Syntax(
        switches="""
            -d --debug -s --sandbox -y --yolo --bare --safe-mode --insecure --chat-recording
            --screen-reader --openai-logging --telemetry -c --continue --fork-session
        """,
        lists="""
            -e --extensions --allowed-tools --allowed-mcp-server-names --include-directories
            --add-dir --fallback-model --core-tools --exclude-tools --disabled-slash-commands
        """,
        conversation="-c --continue -r --resume --session-id --fork-session",
        prompt="-p --prompt -i --prompt-interactive",
    )
    store_variables = ("QWEN_RUNTIME_DIR", "QWEN_HOME", "HOME")
    command_variables: ClassVar[Mapping[str, str]] = {"PAGER": "cat", "GIT_PAGER": "cat"}

    def new(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return [*extra]  # The server reads the name from the environment, which costs no turn.

    def resume(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return ["--resume", conversation, *extra]


LAUNCHER = QwenLauncher()
