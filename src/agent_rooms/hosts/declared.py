"""The supported hosts, found by their folders. This imports only each one's `__init__.py`."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

from agent_rooms.hosts.declaration import Declaration

_FOUND: dict[str, Declaration] = {
    path.parent.name: import_module(f"{__package__}.{path.parent.name}").DECLARATION
    for path in sorted(Path(__file__).parent.glob("*/wake.py"))
}
DEFAULT_HOST = next(program for program, host in _FOUND.items() if host.is_default)
# By the host's command, which is also the name of its folder.
DECLARED = {DEFAULT_HOST: _FOUND[DEFAULT_HOST]} | _FOUND
# What `who` shows for each `reach`.
REACHES = {
    "channel": "channel",
    "unconfirmed": "channel (unconfirmed)",
    "inbox": "inbox",
    "wait": "its background wait",
    "pull": "pull only",
} | {program: host.woken_by for program, host in DECLARED.items() if host.woken_by}

# If one of these is set, an agent is running the command, and not the user.
AGENT_VARIABLES = frozenset(name for host in DECLARED.values() for name in host.agent_variables)
# These must not reach an agent that is started from within another's session.
SESSION_VARIABLES = AGENT_VARIABLES.union(
    ("AGENT_ROOMS_NAME", "AGENT_ROOMS_JOIN", "AGENT_ROOMS_RESUMED", "AGENT_ROOMS_TOKEN"),
    ("AGENT_ROOMS_WAKE_SOCKET",),
    *(host.session_variables for host in DECLARED.values()),
)


def running_this_command(environ: Mapping[str, str]) -> list[Declaration]:
    """Return the hosts whose agent runs this command. One may have been started by another."""
    return [host for host in DECLARED.values() if any(map(environ.get, host.agent_variables))]
