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
    plugin_findings,
    server_command,
)
from agent_rooms.hosts.opencode.version import version_2_is_on_path

_UNLOADING = (
    "OpenCode 2 unloads a folder that has been idle, by default for 60 minutes, even with a window "
    "open. Its agents are then offline until you prompt each to call one of our tools. The setting "
    '"experimental": {"location_idle_timeout": false} prevents that. As it is experimental, '
    "setup leaves it to you."
)


class Version1Installer(FileInstaller):
    """All that version 1 needs. Its forks need the same."""

    table = "mcp"
    remote_keys = ("url", "headers", "oauth")
    # The host merges these, and the first wins a conflict. A new entry goes into the second.
    files: tuple[str, ...]

    def folder(self) -> Path:
        return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", self.program)

    def _plugin(self) -> Plugin:
        copy = self.folder() / "plugins" / f"{NAME}.js"
        return Plugin(copy, {copy: Path(__file__).with_name(copy.name).read_bytes()})

    def config(self) -> Path:
        """Return the settings file that names our server, or else the one that takes precedence."""
        paths = [self.folder() / name for name in self.files]
        present = [path for path in paths if path.exists()] or [paths[1]]
        return next((path for path in present if f'"{NAME}"'.encode() in read(path)), present[0])

    def fields(self, entry: Data, *, allow: bool) -> Data:
        return {"type": "local", "command": server_command()}

    def plan(self, options: Options) -> Plan:
        yield from super().plan(options)
        if options.scope == "user":
            yield from self._plugin().plan(remove=options.remove)

    def remarks(self, entry: Data) -> Findings:
        yield from plugin_findings(self._plugin())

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


class OpenCode(Version1Installer):
    program = "opencode"
    files = ("opencode.jsonc", "opencode.json", "config.json")  # Version 2 ignores the last.

    def _window_plugin(self) -> Plugin:
        """Return the part of the plugin that version 2 runs in each window."""
        folder = self.folder() / "plugins" / NAME
        return Plugin(folder, {folder / "tui.js": Path(__file__).with_name("tui.js").read_bytes()})

    def plan(self, options: Options) -> Plan:
        yield from super().plan(options)
        if options.scope == "user":
            yield from self._window_plugin().plan(remove=options.remove)

    def remarks(self, entry: Data) -> Findings:
        yield from super().remarks(entry)
        if version_2_is_on_path():
            yield from self._remarks_on_version_2()

    def _remarks_on_version_2(self) -> Findings:
        if not (window := self._window_plugin()).is_current():
            effect = "so a turn may start in a closed window"
            yield "warn", f"{window.path} is missing or outdated, {effect}. {SETUP}"
        if self.config().name == self.files[-1]:
            yield (
                "warn",
                f"OpenCode 2 ignores {self.config()}. Move its settings to {self.files[1]}.",
            )
        idle_limits = []
        for path in (self.folder() / name for name in self.files[:-1]):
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


def _tools_set_to(value: object, rules: Data, tools: Sequence[str] = NEEDED_TOOLS) -> list[str]:
    """Return those of `tools` whose last matching pattern has `value`."""

    def ruling(tool: str) -> object:
        matching = (key for key in reversed(rules) if fnmatchcase(f"{NAME}_{tool}", key))
        return next((rules[key] for key in matching), None)

    return [tool for tool in tools if ruling(tool) == value]


INSTALLER = OpenCode()
