"""This package wakes, sets up and checks OpenCode."""

AGENT_VARIABLES = ("OPENCODE",)
SESSION_VARIABLES = ("AGENT", "OPENCODE_PID", "AGENT_ROOMS_WAKE_SOCKET")
