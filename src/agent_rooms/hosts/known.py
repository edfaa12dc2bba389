"""Loads a host's code when it is needed, and detects the host that started this server."""

import re
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from agent_rooms.hosts.declared import DECLARED
from agent_rooms.session.host import Host

if TYPE_CHECKING:
    from agent_rooms.hosts.installer import Installer
    from agent_rooms.hosts.launcher import Launcher


def _load(program: str, module: str, name: str) -> Any:
    return getattr(import_module(f"{__package__}.{program}.{module}"), name)


def host_of(program: str, environ: Mapping[str, str]) -> Host:
    """With an empty environment it has no session, but can read the files that one has left."""
    host: Host = _load(program, "wake", "HOST")(environ) if program in DECLARED else Host()
    return host


def recognise(client: str, environ: Mapping[str, str]) -> Host:
    """Identify the host by its MCP client name. The environment may be another host's."""
    matching = (name for name, host in DECLARED.items() if re.search(host.client, client.lower()))
    return host_of(next(matching, ""), environ)


@cache
def launchers() -> dict[str, "Launcher"]:
    return {program: _load(program, "launch", "LAUNCHER") for program in DECLARED}


@cache
def installers() -> dict[str, "Installer"]:
    return {program: _load(program, "install", "INSTALLER") for program in DECLARED}
