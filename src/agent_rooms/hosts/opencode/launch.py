import json
from collections.abc import Mapping, Sequence
from contextlib import suppress

from agent_rooms.common.errors import UserError
from agent_rooms.common.programs import run
from agent_rooms.hosts.arguments import Syntax
from agent_rooms.hosts.launcher import Launcher
from agent_rooms.hosts.opencode.version import version_2_is_on_path


class OpenCodeLauncher(Launcher):
    program = "opencode"
    syntax = Syntax(
        switches="""
            --auto --mdns --mini --no-replay --print-logs --pure --standalone -c --continue --fork
        """,
        lists="--cors",
        conversation="-c --continue -s --session --fork",
        prompt="--prompt",
        takes_a_folder=True,
    )
    store_variables = ("XDG_DATA_HOME", "HOME")
    session_variable = "OPENCODE_SESSION_ID"
    needs_resumed_id = True
    why_not_woken = ""  # Version 1 has its name before the plugin can reach its session.

    def runs_in_a_daemon(self) -> bool:
        return version_2_is_on_path()

    def is_conversation_gone(
        self, conversation: str, folder: str, environ: Mapping[str, str]
    ) -> bool:
        """OpenCode does not exit when asked to resume a missing conversation, so list them."""
        # These keep the listing from starting the background service, or loading any plugin.
        alone = "--standalone" if self.runs_in_a_daemon() else "--pure"
        command = [self.program, "session", "list", alone, "--format=json", "--max-count=100000"]
        with suppress(UserError, OSError, ValueError, TypeError, KeyError):
            listed = run(*command, cwd=folder, env=environ)
            return all(each["id"] != conversation for each in json.loads(listed.strip() or "[]"))
        return False

    def new(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return [*extra, "--prompt", prompt]

    def resume(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        # Version 1 drops the prompt here, and takes the name from the environment.
        return [*extra, "--session", conversation, "--prompt", prompt]


LAUNCHER = OpenCodeLauncher()
