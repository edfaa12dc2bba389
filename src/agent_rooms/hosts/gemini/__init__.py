"""Gemini CLI support. Start with `wake.py`."""

from agent_rooms.hosts.declaration import Declaration

DECLARATION = Declaration(
    title="Gemini CLI",
    client="gemini",
    agent_variables=("GEMINI_CLI",),
    session_variables=("GEMINI_CLI_NO_RELAUNCH", "GEMINI_PROJECT_DIR", "GEMINI_SESSION_ID"),
)
