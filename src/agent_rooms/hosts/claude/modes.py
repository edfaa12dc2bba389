"""Checks for Plan mode and the sandbox, which get in an agent's way whatever the allow rules say.

Both are the user's own restrictions, so `setup` never changes them.
"""

import re
from pathlib import Path

from agent_rooms.common.convert import Data
from agent_rooms.hosts.claude import DECLARATION
from agent_rooms.hosts.claude.registration import settings_files
from agent_rooms.hosts.files import items, read_json, section
from agent_rooms.hosts.installer import NAME, Findings

# The bare name does not count: Claude Code matches it only to a command with no arguments.
_OUR_COMMAND = re.compile(rf"(\S*/)?{NAME}[ :*].*")


def sections(name: str) -> dict[Path, Data]:
    """Return one section of each settings file, in order of precedence."""
    return {path: section(read_json(path), name, path) for path in settings_files()}


def set_in(files: dict[Path, Data], key: str, value: object) -> Path | None:
    """Return the first file, in order of precedence, that sets `key`, if it is to `value`."""
    path = next((path for path, data in files.items() if key in data), None)
    return path if path and files[path][key] == value else None


def check_plan_mode() -> Findings:
    if path := set_in(sections("permissions"), "defaultMode", "plan"):
        cause = f'permissions.defaultMode is "plan" in {path}'
        effect = "so send_message, and every other tool that writes, waits at a permission prompt"
        remedy = "Change it, or start agents with another --permission-mode."
        yield "warn", f"{cause}, {effect}. {remedy}"


def check_sandbox() -> Findings:
    files = sections("sandbox")
    # Claude Code joins the lists of all the files.
    excluded = (c for path, data in files.items() for c in items(data, "excludedCommands", path))
    path = set_in(files, "enabled", True)
    if path and not any(_OUR_COMMAND.fullmatch(str(command)) for command in excluded):
        effect = f"so commands such as {NAME} send and start fail in an agent's Bash tool"
        yield "warn", f"sandbox.enabled is set in {path}, {effect}. {DECLARATION.sandbox_remedy}"
