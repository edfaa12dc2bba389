"""GitHub Copilot CLI support. Start with `wake.py`."""

from agent_rooms.hosts.declaration import Declaration

DECLARATION = Declaration(
    title="Copilot CLI",
    client="^copilot-cli$",
    agent_variables=("COPILOT_CLI",),
    session_variables=(
        *("COPILOT_AGENT_SESSION_ID", "COPILOT_LOADER_PID"),
        *("COPILOT_CLI_BINARY_VERSION", "COPILOT_CLI_RESOLVED_DIST_DIR"),
    ),
    is_woken_by_wait=True,
)
