"""Setup for pi. Our extension registers the server, since only it can name the session."""

import json
import os
from pathlib import Path

from agent_rooms.hosts.files import Plan, Plugin, read_json, section
from agent_rooms.hosts.installer import (
    NAME,
    Checks,
    Findings,
    Installer,
    Options,
    plugin_findings,
    server_command,
)


def _folder() -> Path:
    return Path(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent").expanduser()


def _extension() -> Plugin:
    copy = _folder() / "extensions" / f"{NAME}.js"
    source = Path(__file__).with_name(copy.name).read_text()
    code = source.replace(json.dumps([NAME, "serve"]), json.dumps(server_command()))
    return Plugin(copy, {copy: code.encode()})


class Pi(Installer):
    program = "pi"

    def config(self) -> Path:
        return _folder() / "settings.json"

    def plan(self, options: Options) -> Plan:
        if options.scope != "user":
            return self.plan_for_a_project(options)
        return _extension().plan(remove=options.remove)

    def is_registered(self, scope: str) -> bool:
        return _extension().is_current()

    def checks(self) -> Checks:
        return {self.title: self._check}

    def _check(self) -> Findings:
        extension = _extension()
        findings = [*plugin_findings(extension, "it does not start the server"), *_overrides()]
        yield from findings or [("ok", f"{server_command()[0]}, in {extension.path}")]


def _overrides() -> Findings:
    for path in (_folder() / "mcp.json", Path(".pi/mcp.json").absolute()):
        for name in section(read_json(path), "mcpServers", path):
            if name.replace("_", "-") == NAME:
                effect = "replaces the extension's server, so its agents cannot be woken"
                yield "warn", f"mcpServers.{name} in {path} {effect}. Remove it."


INSTALLER = Pi()
