import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from agent_rooms.common.errors import UserError
from agent_rooms.common.git import repository
from agent_rooms.hosts.arguments import Syntax
from agent_rooms.hosts.launcher import Launcher


class ClaudeLauncher(Launcher):
    program = "claude"
    syntax = Syntax(
        switches="""
            --allow-account-switch --allow-dangerously-skip-permissions --ax-screen-reader --bare
            --background --bg --brief --chrome --no-chrome --dangerously-skip-permissions --desktop
            --disable-slash-commands --exclude-dynamic-system-prompt-sections --ide --restricted
            --no-session-persistence --safe-mode --strict-mcp-config --tmux --verbose
            -c --continue --fork-session -p --print
        """,
        lists="""
            --add-dir --allowedTools --allowed-tools --disallowedTools --disallowed-tools --betas
            --file --mcp-config --tools --channels --dangerously-load-development-channels
        """,
        conversation="""
            -c --continue -r --resume --session-id --fork-session --from-pr --teleport --cloud
        """,
        prompt="-p --print",
    )
    store_variables = ("CLAUDE_CONFIG_DIR", "HOME")
    command_variables: ClassVar[Mapping[str, str]] = {
        "GIT_EDITOR": "true",
        "COREPACK_ENABLE_AUTO_PIN": "0",
        "NoDefaultCurrentDirectoryInExePath": "1",
    }

    def missing_in(self, folder: str) -> str:
        """A worktree lacks the files of `setup --scope project`, unless they were committed."""
        # Imported late: every server loads this module.
        from agent_rooms.hosts.claude import registration

        found = repository(folder)
        if found is None or found.worktree == found.common:
            return ""
        main, missing = Path(found.common), []
        with suppress(UserError, OSError):  # The host itself reports a damaged file.
            has_server = registration.is_registered_for
            if not has_server(Path(folder)) and has_server(main):
                missing.append("the server (.mcp.json)")
        plugin = "skills/rooms/hooks/hooks.json"
        has_plugin = any(
            (config / plugin).exists()
            for config in (registration.config_folder(), Path(folder, ".claude"))
        )
        if not has_plugin and (main / ".claude" / plugin).exists():
            missing.append("the plugin (.claude/skills/rooms)")
        if not missing:
            return ""
        return (
            f"The worktree lacks {' and '.join(missing)}, which setup gave only to the main "
            "folder. For all your projects, run `agent-rooms setup`. For this worktree, run "
            f"`cd {shlex.quote(folder)} && agent-rooms setup --scope project`."
        )

    def new(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        return [*extra]  # The server reads the name from the environment, which costs no turn.

    def resume(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        # `--continue` would take the folder's newest conversation, which may be another agent's.
        return ["--resume", conversation, *extra]


LAUNCHER = ClaudeLauncher()
