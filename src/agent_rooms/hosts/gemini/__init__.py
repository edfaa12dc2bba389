"""This package sets up and checks Gemini CLI, and tells its agents how to get their messages."""

AGENT_VARIABLES = ("GEMINI_CLI",)
SESSION_VARIABLES = ("GEMINI_CLI_NO_RELAUNCH", "GEMINI_PROJECT_DIR", "GEMINI_SESSION_ID")
