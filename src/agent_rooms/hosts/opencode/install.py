"""This module sets up and checks OpenCode: the server's entry, and the plugin that wakes it."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from agent_rooms.core.convert import Data
from agent_rooms.hosts.files import Plugin, read, section
from agent_rooms.hosts.installer import (
    NAME,
    NEEDED_TOOLS,
    SETUP,
    FileInstaller,
    Findings,
    server_command,
)


class OpenCode(FileInstaller):
    title = "OpenCode"
    program = "opencode"
    table = "mcp"
    remote_keys = ("url", "headers", "oauth")

    def config(self) -> Path:
        """Return the settings file that names our server, or else the one that takes precedence.

        OpenCode merges three files, and where they differ the first of them wins.
        """
        paths = [_folder() / name for name in ("opencode.jsonc", "opencode.json", "config.json")]
        present = [path for path in paths if path.exists()] or [paths[1]]
        return next((path for path in present if f'"{NAME}"'.encode() in read(path)), present[0])

    def fields(self, entry: Data, *, allow: bool) -> Data:
        return {"type": "local", "command": server_command()}

    def plugin(self) -> Plugin:
        copy = _folder() / "plugins" / f"{NAME}.js"
        return Plugin(copy, {copy: Path(__file__).with_name(copy.name)})

    def remarks(self, entry: Data) -> Findings:
        if not self.plugin().is_present():
            yield "warn", f"the plugin is missing, so its agents cannot be woken. {SETUP}"
        elif not self.plugin().is_current():
            yield "warn", f"{self.plugin().path} is outdated. {SETUP}"

    def tools_turned_off(self, entry: Data) -> Iterator[tuple[str, list[str]]]:
        path, settings = self.config(), self.settings()
        yield f'"tools" in {path}', _tools_set_to(False, section(settings, "tools", path))
        permission = settings.get("permission", {})
        rules = permission if isinstance(permission, dict) else {"*": permission}
        yield f'"permission" in {path}', _tools_set_to("deny", rules)


def _tools_set_to(value: object, rules: Data) -> list[str]:
    """Return the needed tools that get `value`. Of the patterns that match, the last one counts."""

    def ruling(tool: str) -> object:
        matching = (key for key in reversed(rules) if fnmatchcase(f"{NAME}_{tool}", key))
        return next((rules[key] for key in matching), None)

    return [tool for tool in NEEDED_TOOLS if ruling(tool) == value]


def _folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "opencode")
