"""Qwen Code support. Start with `wake.py`."""

from agent_rooms.hosts.declaration import Declaration

DECLARATION = Declaration(
    title="Qwen Code",
    client="^qwen-cli",
    agent_variables=("QWEN_CODE",),
    session_variables=tuple(
        f"QWEN_CODE_{name}"
        for name in (
            *("MESSAGING_SOCKET", "MESSAGING_TOKEN", "SESSION_ID", "PROJECT_DIR", "PROMPT_ID"),
            *("AGENT_ID", "MODEL", "MODEL_IDENTITY", "CLI", "LAUNCHER_PID", "STARTUP_VERSION"),
            *("NO_RELAUNCH", "PRIVATE_RELAUNCH_ENV_PROVENANCE"),
            *("MANAGED_NPM_PIN", "MANAGED_NPM_ROOT"),
        )
    ),
    woken_by="Qwen Code's session socket",
    queues_posts=True,
)
