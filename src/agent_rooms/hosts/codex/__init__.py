"""Codex support. Start with `wake.py`."""

from agent_rooms.hosts.declaration import Declaration

DECLARATION = Declaration(
    title="Codex",
    client="codex",
    woken_by="Codex's daemon",
    agent_variables=("CODEX_THREAD_ID",),
    session_variables=(
        "CODEX_CI",
        "CODEX_PERMISSION_PROFILE",
        "CODEX_SANDBOX",
        "CODEX_SANDBOX_NETWORK_DISABLED",
        "CODEX_SESSION_ID",
        "CODEX_TOOL_CALL_ID",
        "CODEX_VERSION",
    ),
    sandbox_remedy=(
        "The MCP tools still work. Codex's sandbox_mode confines commands: ask the user to approve "
        "this one outside the sandbox."
    ),
)
