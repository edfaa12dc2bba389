import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import attrs
import tomlkit

from agent_rooms.common.convert import Data
from agent_rooms.common.nesting import parse_shallow
from agent_rooms.hosts.files import items, section
from agent_rooms.hosts.installer import (
    ALL_TOOLS,
    NAME,
    NEEDED_TOOLS,
    SETUP,
    FileInstaller,
    Findings,
    server_command,
)
from agent_rooms.settings import Settings

_APPROVAL = "default_tools_approval_mode"
# Codex passes a server only a few standard variables, plus those that its entry names. Its daemon
# reuses the first session's values, so never pass an agent's name, rooms or space.
_OURS = ("dir", *attrs.fields_dict(Settings))
# Any server may start the supervisor, whose `alert_command` needs these to reach a desktop or a
# network. They are the supervisor's allowed variables, spelled out, since Codex takes no patterns.
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_FOR_ALERTS = (
    *("DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR"),
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_DATA_DIRS", "XDG_CURRENT_DESKTOP"),
    *(*_PROXIES, *map(str.upper, _PROXIES), "SSL_CERT_FILE", "SSL_CERT_DIR", "TZ"),
)
_VARIABLES = ("CODEX_HOME", *(f"AGENT_ROOMS_{name.upper()}" for name in _OURS), *_FOR_ALERTS)
# A busy machine can take longer than Codex's default to start the server. The entry does not set
# `required`: Codex would then refuse to open any session whenever the server cannot start.
_TIMEOUT, _STARTUP_SECONDS = "startup_timeout_sec", 120
# One of our tables, from the blank line above its header to its last value.
_OUR_TABLE = re.compile(
    rf"""(?:^\r?\n)?^[ \t]*\[mcp_servers\.["']?{NAME}["']?[.\]].*\n?"""
    r"(?:(?:[ \t]*(?:#.*|\r)?\n)*[ \t]*[^\s#\[].*\n?)*",
    re.MULTILINE,
)


class Codex(FileInstaller):
    program = "codex"
    table = "mcp_servers"
    # Codex rejects the whole file if one of these appears with `command`.
    remote_keys = (
        "url",
        "bearer_token",
        "bearer_token_env_var",
        "http_headers",
        "env_http_headers",
        "http_headers_helper",
        "auth",
        "oauth",
        "oauth_resource",
    )

    def config(self) -> Path:
        return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex", "config.toml")

    def fields(self, entry: Data, *, allow: bool) -> Data:
        command, *arguments = server_command()
        passed = items(entry, "env_vars", self.config())
        variables = passed + [name for name in _VARIABLES if name not in passed]
        approval = {_APPROVAL: entry.get(_APPROVAL, "approve")} if allow else {}
        timeout = {} if _has_a_timeout(entry) else {_TIMEOUT: _STARTUP_SECONDS}
        return {"command": command, "args": arguments, "env_vars": variables} | timeout | approval

    def remarks(self, entry: Data) -> Findings:
        passed = items(entry, "env_vars", self.config())
        if missing := [name for name in _VARIABLES if name not in passed]:
            names = ", ".join(missing[:3]) + (" and others" if missing[3:] else "")
            effect = "" if set(missing).isdisjoint(_FOR_ALERTS) else ", so alerts may fail"
            yield "warn", f"the server is not given {names}{effect}. {SETUP}"
        elif not _has_a_timeout(entry):
            yield "warn", f"Codex may give up on the server when the machine is busy. {SETUP}"

    def tools_that_prompt(self, entry: Data) -> Iterator[tuple[list[str], str]]:
        path = self.config()
        tables = section(entry, "tools", path)
        modes = {tool: section(tables, tool, path).get("approval_mode") for tool in ALL_TOOLS}
        if entry.get(_APPROVAL) != "approve":
            unset = [tool for tool, mode in modes.items() if mode is None]
            yield unset, f'Set {_APPROVAL} = "approve" for the server in {path}'
        overridden = [tool for tool, mode in modes.items() if mode not in (None, "approve")]
        yield overridden, f"Remove approval_mode from the server's tools in {path}"

    def tools_turned_off(self, entry: Data) -> Iterator[tuple[str, list[str]]]:
        path = self.config()
        if "enabled_tools" in entry:
            enabled = items(entry, "enabled_tools", path)
            yield f"enabled_tools in {path}", [tool for tool in NEEDED_TOOLS if tool not in enabled]
        disabled = items(entry, "disabled_tools", path)
        yield f"disabled_tools in {path}", [tool for tool in NEEDED_TOOLS if tool in disabled]

    def parse(self, text: str) -> object:
        return parse_shallow(tomllib.loads, text.removeprefix("\ufeff"))

    def put(self, text: str, keys: Sequence[str], value: object) -> str:
        """Add and remove whole tables as text, and use tomlkit for single keys.

        tomlkit attaches a comment above a table to the previous table, so it would move or delete
        the user's comments.
        """
        if text.startswith("\ufeff"):
            return text[0] + self.put(text[1:], keys, value)
        newline = "\r\n" if "\r\n" in text else "\n"
        if value is None and _OUR_TABLE.search(text):
            return _OUR_TABLE.sub("", text)
        if isinstance(value, dict):
            table = tomlkit.dumps({self.table: {NAME: value}}).replace("\n", newline)
            return f"{text}{newline if text else ''}{table}"
        document = tomlkit.parse(text)
        parent: Any = reduce(getitem, keys[:-1], document)
        if value is None:
            del parent[keys[-1]]
        else:
            parent[keys[-1]] = value
        return document.as_string()


def _has_a_timeout(entry: Data) -> bool:
    return _TIMEOUT in entry or "startup_timeout_ms" in entry


INSTALLER = Codex()
