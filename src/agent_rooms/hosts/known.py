"""This module works out which host has started this server."""

from collections.abc import Callable, Mapping

from agent_rooms.agent.host import Host
from agent_rooms.hosts.claude.wake import Claude
from agent_rooms.hosts.codex.wake import Codex
from agent_rooms.hosts.gemini.wake import Gemini
from agent_rooms.hosts.opencode.wake import OpenCode

# Each of these hosts is known by a word in its client name.
_HOSTS_BY_WORD: dict[str, Callable[[Mapping[str, str]], Host]] = {
    "codex": Codex,
    "gemini": Gemini,
    "opencode": OpenCode,
}


def recognise(client: str, environ: Mapping[str, str]) -> Host:
    """Return the host that gave the name `client` in its handshake, or a plain `Host` if unknown.

    The environment cannot decide this, because it may have been inherited from another host.
    """
    if client == "claude-code":
        return Claude(environ)
    for word, host in _HOSTS_BY_WORD.items():
        if word in client.lower():
            return host(environ)
    return Host()
