"""Claude Code support. Start with `wake.py`."""

from agent_rooms.hosts.declaration import Declaration

DECLARATION = Declaration(
    title="Claude Code",
    client="^claude-code$",
    is_default=True,
    # `CLAUDECODE` does not mark an agent, since an IDE sets it in the user's terminal too.
    # `CLAUDE_CODE_ENTRYPOINT` is for the versions that do not set `CLAUDE_CODE_CHILD_SESSION`.
    agent_variables=("CLAUDE_CODE_CHILD_SESSION", "CLAUDE_CODE_ENTRYPOINT"),
    session_variables=(
        "AI_AGENT",
        "CLAUDECODE",
        "CLAUDE_CODE_CHILD_NOTES_DIR",
        "CLAUDE_CODE_EXECPATH",
        "CLAUDE_CODE_MESSAGING_SOCKET",
        "CLAUDE_CODE_MESSAGING_TOKEN",
        "CLAUDE_CODE_PERSONS_COREDUMP_FILTER",
        "CLAUDE_CODE_SESSION_ATTENDED",
        "CLAUDE_CODE_SESSION_ID",
        "CLAUDE_CODE_STARTER_READS_FOLDER_SETTINGS",
        "CLAUDE_EFFORT",
        "CLAUDE_PID",
        "CLAUDE_PROJECT_DIR",
    ),
    sandbox_remedy=(
        "The MCP tools still work. To let commands out of the sandbox, the user can add "
        '"agent-rooms *" to sandbox.excludedCommands. Agents can then start others outside it.'
    ),
)
