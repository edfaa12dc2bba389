from collections.abc import Mapping, Sequence
from typing import ClassVar

from agent_rooms.hosts.arguments import Syntax
from agent_rooms.hosts.launcher import Launcher


class CopilotLauncher(Launcher):
    program = "copilot"
    syntax = Syntax(
        switches="""
            --allow-all --allow-all-paths --allow-all-tools --allow-all-urls --yolo --autopilot
            --plan --banner --continue --disable-builtin-mcps --enable-memory --experimental --fleet
            --no-ask-user --no-auto-update --no-color --no-custom-instructions --screen-reader
            --trust-folder -s --silent
        """,
        lists="""
            --allow-tool --deny-tool --available-tools --excluded-tools --allow-url --deny-url
            --secret-env-vars
        """,
        conversation="--continue -r --resume --session-id --connect",
        prompt="-p --prompt -i --interactive --attachment",
    )
    store_variables = ("COPILOT_HOME", "HOME")
    command_variables: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("GIT_ASKPASS", "SSH_ASKPASS"), ""),
        **dict.fromkeys(("GIT_OPTIONAL_LOCKS", "GIT_TERMINAL_PROMPT"), "0"),
        "GCM_INTERACTIVE": "Never",
        "GIT_CONFIG_COUNT": "3",
    }
    why_not_woken = ""  # It is pull only until its first turn has started `agent-rooms wait`.

    def new(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return [*extra, "-i", prompt]

    def resume(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return [f"--resume={conversation}", *extra, "-i", prompt]


LAUNCHER = CopilotLauncher()
