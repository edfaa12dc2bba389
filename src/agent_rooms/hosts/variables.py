"""Per-session environment variables, gathered from each host's `__init__.py`.

Most commands need them, so this imports none of the hosts' other modules.
"""

from collections.abc import Mapping

from agent_rooms.hosts import claude, codex, gemini, opencode

_HOSTS = (claude, codex, gemini, opencode)

# If one of these is set, an agent is running the command, and not the user.
AGENT_VARIABLES = frozenset(name for host in _HOSTS for name in host.AGENT_VARIABLES)
# These must not reach an agent that is started from within another's session.
SESSION_VARIABLES = AGENT_VARIABLES.union(
    ("AGENT_ROOMS_NAME", "AGENT_ROOMS_JOIN", "AGENT_ROOMS_RESUMED", "AGENT_ROOMS_TOKEN"),
    *(host.SESSION_VARIABLES for host in _HOSTS),
)


def sandbox_remedies(environ: Mapping[str, str]) -> list[str]:
    """Return the `SANDBOX_REMEDY` of each host that has one, and whose agent runs this command."""
    running = (host for host in _HOSTS if any(map(environ.get, host.AGENT_VARIABLES)))
    return [remedy for host in running if (remedy := getattr(host, "SANDBOX_REMEDY", ""))]
