"""Codex support. Start with `wake.py`."""

AGENT_VARIABLES = ("CODEX_THREAD_ID",)
SESSION_VARIABLES = (
    "CODEX_CI",
    "CODEX_PERMISSION_PROFILE",
    "CODEX_SANDBOX",
    "CODEX_SANDBOX_NETWORK_DISABLED",
    "CODEX_SESSION_ID",
    "CODEX_TOOL_CALL_ID",
    "CODEX_VERSION",
)
SANDBOX_REMEDY = (
    "The MCP tools still work. Codex's sandbox_mode confines commands: ask the user to approve "
    "this one outside the sandbox."
)
