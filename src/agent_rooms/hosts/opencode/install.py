import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from agent_rooms.common.convert import Data
from agent_rooms.hosts.files import Plan, Plugin, read, section
from agent_rooms.hosts.installer import (
    ALL_TOOLS,
    NAME,
    NEEDED_TOOLS,
    SETUP,
    FileInstaller,
    Findings,
    Options,
    server_command,
)
from agent_rooms.hosts.opencode.version import version_2_is_on_path

# OpenCode merges these, and the first wins a conflict. Version 2 ignores the last.
_FILES = ("opencode.jsonc", "opencode.json", "config.json")

_UNLOADING = (
    "OpenCode 2 unloads a folder that has been idle, by default for 60 minutes, even with a window "
    "open. Its agents are then offline until you prompt each to call one of our tools. The setting "
    '"experimental": {"location_idle_timeout": false} prevents that. As it is experimental, '
    "setup leaves it to you."
)


class OpenCode(FileInstaller):
    title = "OpenCode"
    program = "opencode"
    table = "mcp"
    remote_keys = ("url", "headers", "oauth")

    def config(self) -> Path:
        """Return the settings file that names our server, or else the one that takes precedence."""
        paths = [_folder() / name for name in _FILES]
        present = [path for path in paths if path.exists()] or [paths[1]]
        return next((path for path in present if f'"{NAME}"'.encode() in read(path)), present[0])

    def fields(self, entry: Data, *, allow: bool) -> Data:
        return {"type": "local", "command": server_command()}

    def plan(self, options: Options) -> Plan:
        yield from super().plan(options)
        if options.scope == "user":
            yield from _plugin().plan(remove=options.remove)
            yield from _window_plugin().plan(remove=options.remove)

    def remarks(self, entry: Data) -> Findings:
        plugin = _plugin()
        if not plugin.is_present():
            yield "warn", f"the plugin is missing, so its agents cannot be woken. {SETUP}"
        elif not plugin.is_current():
            yield "warn", f"{plugin.path} is outdated. {SETUP}"
        if version_2_is_on_path():
            yield from self._remarks_on_version_2()

    def _remarks_on_version_2(self) -> Findings:
        if not (window := _window_plugin()).is_current():
            effect = "so a turn may start in a closed window"
            yield "warn", f"{window.path} is missing or outdated, {effect}. {SETUP}"
        if self.config().name == _FILES[-1]:
            yield "warn", f"OpenCode 2 ignores {self.config()}. Move its settings to {_FILES[1]}."
        idle_limits = []
        for path in (_folder() / name for name in _FILES[:-1]):
            try:
                settings = self.parse(read(path).decode())
            except (ValueError, OSError) as error:
                yield "warn", f"{path} cannot be read ({error})."
                continue
            match settings:
                case {"mcp": {"servers": dict(servers)}} if NAME in servers:
                    advice = "which setup keeps up to date. Delete the first."
                    yield "warn", f"mcp.servers.{NAME} in {path} overrides mcp.{NAME}, {advice}"
            match settings:
                case {"experimental": {"location_idle_timeout": limit}}:
                    idle_limits.append(limit)
        if not idle_limits or idle_limits[0] is not False:
            yield "warn", _UNLOADING

    def tools_turned_off(self, entry: Data) -> Iterator[tuple[str, list[str]]]:
        path, settings = self.config(), self.settings()
        yield f'"tools" in {path}', _tools_set_to(False, section(settings, "tools", path))
        yield f'"permission" in {path}', _tools_set_to("deny", self._permissions())

    def tools_that_prompt(self, entry: Data) -> Iterator[tuple[list[str], str]]:
        remedy = f'End "permission" in {self.config()} with "{NAME}_*": "allow"'
        yield _tools_set_to("ask", self._permissions(), ALL_TOOLS), remedy

    def _permissions(self) -> Data:
        permission = self.settings().get("permission", {})
        return permission if isinstance(permission, dict) else {"*": permission}


def _plugin() -> Plugin:
    copy = _folder() / "plugins" / f"{NAME}.js"
    return Plugin(copy, {copy: Path(__file__).with_name(copy.name)})


def _window_plugin() -> Plugin:
    """Return the part of the plugin that version 2 runs in each window. Version 1 ignores it."""
    folder = _folder() / "plugins" / NAME
    return Plugin(folder, {folder / "tui.js": Path(__file__).with_name("tui.js")})


def _tools_set_to(value: object, rules: Data, tools: Sequence[str] = NEEDED_TOOLS) -> list[str]:
    """Return those of `tools` whose last matching pattern has `value`."""

    def ruling(tool: str) -> object:
        matching = (key for key in reversed(rules) if fnmatchcase(f"{NAME}_{tool}", key))
        return next((rules[key] for key in matching), None)

    return [tool for tool in tools if ruling(tool) == value]


def _folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "opencode")
