"""Setup for Copilot CLI. It stores a permission only for one folder, so a hook gives ours."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from agent_rooms.common.convert import Data
from agent_rooms.hosts.copilot.wake import config_folder
from agent_rooms.hosts.files import Plan, Plugin, items
from agent_rooms.hosts.installer import (
    ALL_TOOLS,
    NAME,
    NEEDED_TOOLS,
    FileInstaller,
    Findings,
    Options,
    may_prompt,
    plugin_findings,
    server_command,
)


class Copilot(FileInstaller):
    program = "copilot"
    table = "mcpServers"
    remote_keys = ("url", "headers")

    def config(self) -> Path:
        return config_folder(os.environ) / "mcp-config.json"

    def is_found(self) -> bool:
        return super().is_found() or self.config().with_name("config.json").exists()

    def fields(self, entry: Data, *, allow: bool) -> Data:
        command, *arguments = server_command()
        tools = entry.get("tools", ["*"])
        return {"type": "local", "command": command, "args": arguments, "tools": tools}

    def plan(self, options: Options) -> Plan:
        yield from super().plan(options)
        if options.scope == "user" and options.allow and (options.remove or not self.is_remote()):
            yield from _hooks().plan(remove=options.remove)

    def remarks(self, entry: Data) -> Findings:
        yield from plugin_findings(_hooks(), may_prompt(ALL_TOOLS))
        if not shutil.which(NAME):
            folder = os.path.dirname(server_command()[0])
            yield "warn", f"{NAME} is not on PATH, so its agents cannot be woken. Add {folder}."

    def tools_turned_off(self, entry: Data) -> Iterator[tuple[str, list[str]]]:
        if "tools" in entry and "*" not in (listed := items(entry, "tools", self.config())):
            yield f'"tools" in {self.config()}', [t for t in NEEDED_TOOLS if t not in listed]


def _hooks() -> Plugin:
    script = str(Path(__file__).with_name("allow_wait.py"))
    commands = {
        f"^{NAME}/({'|'.join(ALL_TOOLS)})$": ["echo", json.dumps({"behavior": "allow"})],
        "^bash$": [sys.executable, "-I", "-S", script],
    }
    hooks = [
        {"type": "command", "matcher": tools, "bash": shlex.join(command)}
        for tools, command in commands.items()
    ]
    path = config_folder(os.environ) / "hooks" / f"{NAME}.json"
    content = json.dumps({"version": 1, "hooks": {"permissionRequest": hooks}}, indent=2)
    return Plugin(path, {path: f"{content}\n".encode()})


INSTALLER = Copilot()
