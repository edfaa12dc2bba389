"""Setup for Gemini CLI. The experimental settings that let it be woken are left to the user."""

import os
from collections.abc import Iterator
from pathlib import Path

from agent_rooms.common.convert import Data
from agent_rooms.hosts.files import items, read_json, section
from agent_rooms.hosts.gemini.wake import settings_file
from agent_rooms.hosts.installer import NAME, NEEDED_TOOLS, FileInstaller, Findings, server_command


class SettingsInstaller(FileInstaller):
    """What Gemini CLI has in common with its forks."""

    table = "mcpServers"
    remote_keys = ("url", "httpUrl", "tcp")

    def fields(self, entry: Data, *, allow: bool) -> Data:
        command, *arguments = server_command()
        trust = {"trust": entry.get("trust", True)} if allow else {}
        return {"command": command, "args": arguments} | trust

    def remarks(self, entry: Data) -> Findings:
        yield from self._check_server_lists()
        if not entry.get("trust"):
            remedy = f'Set "trust": true for it in {self.config()}'
            yield "warn", f"every call to the server waits at a permission prompt. {remedy}"

    def _check_server_lists(self) -> Findings:
        """These lists are the user's policy, so report them and never edit them."""
        path = self.config()
        lists = section(self.settings(), "mcp", path)
        allowed = items(lists, "allowed", path)
        if allowed and NAME not in allowed:
            yield "warn", f'mcp.allowed in {path} shuts the server out. Add "{NAME}" to it.'
        elif "allowed" in lists and not allowed:
            cause = f"mcp.allowed in {path} is empty, which in some versions shuts every server out"
            yield "warn", f'{cause}. Remove it, or add "{NAME}" to it.'
        if NAME in (str(name).strip().lower() for name in items(lists, "excluded", path)):
            yield "warn", f'mcp.excluded in {path} shuts the server out. Remove "{NAME}" from it.'

    def tools_turned_off(self, entry: Data) -> Iterator[tuple[str, list[str]]]:
        path = self.config()
        if "includeTools" in entry:
            # A tool may be listed with its arguments, as in `send_message(room)`.
            included = {str(tool).partition("(")[0] for tool in items(entry, "includeTools", path)}
            yield f"includeTools in {path}", [tool for tool in NEEDED_TOOLS if tool not in included]
        excluded = items(entry, "excludeTools", path)
        yield f"excludeTools in {path}", [tool for tool in NEEDED_TOOLS if tool in excluded]


class Gemini(SettingsInstaller):
    program = "gemini"

    def config(self) -> Path:
        return settings_file(os.environ)

    def remarks(self, entry: Data) -> Findings:
        switches = self.config().with_name("mcp-server-enablement.json")
        if section(read_json(switches), NAME, switches).get("enabled") is False:
            yield "warn", f"the server is turned off. Run: gemini mcp enable {NAME}"
        yield from super().remarks(entry)


INSTALLER = Gemini()
