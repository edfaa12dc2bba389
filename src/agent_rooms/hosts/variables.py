"""Per-session environment variables, gathered from each host's `__init__.py`.

Most commands need them, so this imports none of the hosts' other modules.
"""

from agent_rooms.hosts import claude, codex, gemini, opencode

_HOSTS = (claude, codex, gemini, opencode)

# If one of these is set, an agent is running the command, and not the user.
AGENT_VARIABLES = frozenset(name for host in _HOSTS for name in host.AGENT_VARIABLES)
# These must not reach an agent that is started from within another's session.
SESSION_VARIABLES = AGENT_VARIABLES.union(
    ("AGENT_ROOMS_NAME", "AGENT_ROOMS_JOIN", "AGENT_ROOMS_RESUMED", "AGENT_ROOMS_TOKEN"),
    *(host.SESSION_VARIABLES for host in _HOSTS),
)
