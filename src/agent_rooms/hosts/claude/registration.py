"""Our entry among Claude Code's MCP servers: read from its files, changed with `claude mcp`."""

import os
import re
import shlex
import shutil
import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path

from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError
from agent_rooms.common.git import repository
from agent_rooms.common.programs import run
from agent_rooms.hosts.files import Change, Plan, has_hard_links, items, read_json, section
from agent_rooms.hosts.installer import NAME, SETUP, Findings, remote_settings, server_command


def config_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def state_file() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")


def project_root() -> Path:
    """Return the folder to which Claude Code ties the local scope and `settings.local.json`."""
    found = repository(".")
    return Path(found.common) if found and Path(found.common, ".git").is_dir() else Path.cwd()


def settings_files() -> list[Path]:
    """Return the settings files that apply in the working folder, in order of precedence."""
    local = [folder / ".claude/settings.local.json" for folder in (project_root(), Path.cwd())]
    return [*local, Path.cwd() / ".claude/settings.json", config_folder() / "settings.json"]


def _entry(data: Data, path: Path) -> Data:
    return section(section(data, "mcpServers", path), NAME, path)


def _file(scope: str) -> Path:
    return Path.cwd() / ".mcp.json" if scope == "project" else state_file()


def _is_remote(entry: Data) -> bool:
    """As in Claude Code, only the entry's type decides."""
    return bool(remote_settings(entry, keys=()))


def registered(scope: str) -> Data:
    """Return our entry, if any, in the `user` scope or in this folder's `project` scope."""
    path = _file(scope)
    return _entry(read_json(path), path)


def is_registered_for(folder: Path) -> bool:
    """Return True if any scope has our entry for a session in `folder`."""
    state, found = read_json(path := state_file()), repository(str(folder))
    local = section(section(state, "projects", path), found.common if found else str(folder), path)
    shared = (each / ".mcp.json" for each in (folder, *folder.parents))
    has_own = _entry(state, path) or _entry(local, path)
    return bool(has_own) or any(_entry(read_json(file), file) for file in shared)


def _commands(scope: str, *, remove: bool) -> list[list[str]]:
    """Return the `claude` commands to run. An outdated entry is re-added with its variables."""
    entry = registered(scope)
    removal = [["mcp", "remove", NAME, "--scope", scope]] if entry else []
    if remove:
        return removal
    program, *arguments = server_command()
    if (entry.get("command"), entry.get("args")) == (program, arguments) and not _is_remote(entry):
        return []
    kept = section(entry, "env", Path(NAME))
    variables = [part for key, value in kept.items() for part in ("--env", f"{key}={value}")]
    return [*removal, ["mcp", "add", NAME, *variables, "--scope", scope, "--", program, *arguments]]


def plan(scope: str, *, remove: bool) -> Plan:
    for arguments in _commands(scope, remove=remove):
        shown = _without_values(arguments)
        description = f"run: claude {shlex.join(shown)}"
        if has_hard_links(_file(scope)):
            description += f" (claude writes {_file(scope)} itself, and may cut its hard links)"
        if shutil.which("claude"):
            yield Change(description, partial(_run, arguments))
        elif section(registered(scope), "env", Path(NAME)) and not remove:
            yield f"claude is not on PATH. Once it is, run: agent-rooms setup --scope {scope}"
            return
        else:
            yield f"claude is not on PATH. Once it is, {description}"


def _without_values(arguments: list[str]) -> list[str]:
    """The value of a variable may be a secret."""
    return [
        f"{word.partition('=')[0]}=..." if before == "--env" else word
        for before, word in pairwise(["", *arguments])
    ]


def _run(arguments: list[str]) -> None:
    try:
        run("claude", *arguments)
    except UserError as error:
        if "--env" not in arguments:
            raise
        # The old entry may be gone, and then this is the only copy of its variables.
        with tempfile.NamedTemporaryFile(
            "w", prefix=f"{NAME}-", suffix=".sh", dir=state_file().parent, delete=False
        ) as kept:
            kept.write(f"claude {shlex.join(arguments)}\n")
        raise UserError(f"{error}\nThe command, with its values, is in {kept.name}") from None


def check() -> Findings:
    """Check the entry that Claude Code would use in the working folder."""
    path = state_file()
    state = read_json(path)
    local = section(section(state, "projects", path), str(project_root()), path)
    # In Claude Code's order of precedence.
    entries = [("local", _entry(local, path))]
    choices = [(local, path), *((read_json(file), file) for file in settings_files())]
    if not any(NAME in items(data, "disabledMcpjsonServers", file) for data, file in choices):
        shared = [folder / ".mcp.json" for folder in (Path.cwd(), *Path.cwd().parents)]
        entries += [("project", _entry(read_json(file), file)) for file in shared]
    entries.append(("user", _entry(state, path)))
    scope, entry = next((found for found in entries if found[1]), ("", {}))
    program = _program(entry)
    if not entry:
        yield "fail" if shutil.which("claude") else "warn", f"none in Claude Code. {SETUP}"
    elif NAME in items(local, "disabledMcpServers", path):
        yield "fail", f"the server is turned off for {project_root()}. Enable it under /mcp."
    elif can_be_run(entry):
        yield "ok", f"{scope} scope, {program}"
    else:
        remedy = {
            "local": f"Run: claude mcp remove {NAME} --scope local",
            "project": f"{SETUP} --scope project, in the folder of its .mcp.json",
        }.get(scope, SETUP)
        named = "a remote server" if _is_remote(entry) else f"{program}, which cannot be run"
        yield "fail", f"the {scope} scope names {named}. {remedy}"


def can_be_run(entry: Data) -> bool:
    return bool(entry and shutil.which(_program(entry)) and not _is_remote(entry))


def _program(entry: Data) -> str:
    return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", _expanded, str(entry.get("command")))


def _expanded(variable: re.Match[str]) -> str:
    """Expand `${NAME}` or `${NAME:-default}`, leaving it unchanged if it has no value."""
    name, default = variable.groups()
    return os.environ.get(name, variable[0] if default is None else default)
