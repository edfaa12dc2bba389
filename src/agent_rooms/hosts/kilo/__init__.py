"""Kilo CLI support. It is a fork of OpenCode 1, and runs the same plugin."""

from agent_rooms.hosts.declaration import Declaration

DECLARATION = Declaration(
    title="Kilo CLI",
    client="^kilo$",
    agent_variables=("KILO",),
    session_variables=(
        *("KILO_PID", "KILO_PROCESS_ROLE", "KILO_RUN_ID", "KILO_BACKGROUND_PROCESS_PORTS"),
        *("KILOCODE_FEATURE", "KILOCODE_VERSION"),
    ),
    woken_by="Kilo CLI's plugin",
)
