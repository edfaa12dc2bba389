"""OpenCode support. Start with `wake.py`."""

from agent_rooms.hosts.declaration import Declaration

DECLARATION = Declaration(
    title="OpenCode",
    client="opencode",
    agent_variables=("OPENCODE",),
    session_variables=("AGENT", "OPENCODE_PID", "OPENCODE_SESSION_ID"),
    woken_by="OpenCode's plugin",
)
