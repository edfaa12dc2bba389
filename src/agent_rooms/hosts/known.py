"""The supported hosts, and detection of the one that started this server."""

from collections.abc import Callable, Mapping

from agent_rooms.hosts.claude.launch import ClaudeLauncher
from agent_rooms.hosts.claude.wake import Claude
from agent_rooms.hosts.codex.launch import CodexLauncher
from agent_rooms.hosts.codex.wake import Codex
from agent_rooms.hosts.gemini.launch import GeminiLauncher
from agent_rooms.hosts.gemini.wake import Gemini
from agent_rooms.hosts.launcher import Launcher
from agent_rooms.hosts.opencode.launch import OpenCodeLauncher
from agent_rooms.hosts.opencode.version import is_version_2
from agent_rooms.hosts.opencode.wake import OpenCode
from agent_rooms.session.host import Host

# Keyed by a word in the client name.
_HOSTS_BY_WORD: dict[str, Callable[[Mapping[str, str]], Host]] = {
    "codex": Codex,
    "gemini": Gemini,
    "opencode": OpenCode,
}

LAUNCHERS: dict[str, Launcher] = {
    launcher.program: launcher
    for launcher in (ClaudeLauncher(), CodexLauncher(), OpenCodeLauncher(), GeminiLauncher())
}


def recognise(client: str, environ: Mapping[str, str]) -> Host:
    """Identify the host by its MCP client name. The environment may be another host's."""
    if client == "claude-code":
        return Claude(environ)
    for word, host in _HOSTS_BY_WORD.items():
        if word in client.lower():
            return host(environ)
    return Host()


def host_of(program: str) -> Host:
    """Return a host with no session, which can still read the files that an ended one left."""
    return Claude({}) if program == Claude.program else recognise(program, {})


def shares_a_server(client: str, version: str) -> bool:
    return "opencode" in client.lower() and is_version_2(version)
