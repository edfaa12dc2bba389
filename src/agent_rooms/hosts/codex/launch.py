from collections.abc import Mapping, Sequence
from typing import ClassVar

from agent_rooms.hosts.arguments import Syntax
from agent_rooms.hosts.launcher import Launcher

# Codex begins a turn without a server that is still starting, unless the prompt links to it.
_LINK = "[$agent-rooms](mcp://agent-rooms)"


class CodexLauncher(Launcher):
    program = "codex"
    syntax = Syntax(
        switches="""
            --approve-for-me --dangerously-bypass-approvals-and-sandbox --full-auto --yolo --oss
            --dangerously-bypass-hook-trust --no-alt-screen --no-daemon --search --strict-config
            --worktree --cloud --last --all
        """,
        lists="-i --image",
        conversation="resume fork --last --all",
        prompt="-i --image",
    )
    store_variables = ("CODEX_HOME", "HOME")
    command_variables: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER"), "cat"),
        **dict.fromkeys(("LANG", "LC_ALL", "LC_CTYPE"), "C.UTF-8"),
        "NO_COLOR": "1",
        "COLORTERM": "",
    }
    session_variable = "CODEX_THREAD_ID"
    why_not_woken = (
        "The likely cause is -c or --no-daemon, which take Codex off its daemon. "
        "Put settings in its config.toml instead."
    )

    def runs_in_a_daemon(self) -> bool:
        return True

    def new(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return [*extra, f"{prompt} {_LINK}"]

    def resume(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return ["resume", conversation, *extra, f"{prompt} {_LINK}"]


LAUNCHER = CodexLauncher()
