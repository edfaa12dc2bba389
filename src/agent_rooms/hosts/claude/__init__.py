"""Claude Code support. Start with `wake.py`."""

# `CLAUDECODE` does not mark an agent, since an IDE sets it in the user's terminal too.
# `CLAUDE_CODE_ENTRYPOINT` is for the versions that do not set `CLAUDE_CODE_CHILD_SESSION`.
AGENT_VARIABLES = ("CLAUDE_CODE_CHILD_SESSION", "CLAUDE_CODE_ENTRYPOINT")
SESSION_VARIABLES = (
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
)
SANDBOX_REMEDY = (
    "The MCP tools still work. To let commands out of the sandbox, the user can add "
    '"agent-rooms *" to sandbox.excludedCommands. Agents can then start others outside it.'
)
