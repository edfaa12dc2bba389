"""pi support. Start with `agent-rooms.js`, the extension that starts our server."""

from agent_rooms.hosts.declaration import Declaration

DECLARATION = Declaration(
    title="pi",
    client="^pi$",
    agent_variables=("PI_CODING_AGENT", "PI_SESSION_ID"),
    session_variables=(
        "AI_AGENT",
        "PI_SESSION_FILE",
        "PI_PROVIDER",
        "PI_MODEL",
        "PI_REASONING_LEVEL",
    ),
    woken_by="pi's extension",
    queues_posts=True,
)
