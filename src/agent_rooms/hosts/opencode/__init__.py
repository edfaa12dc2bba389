"""This package wakes, sets up and checks OpenCode."""

AGENT_VARIABLES = ("OPENCODE",)
SESSION_VARIABLES = ("OPENCODE_PID", "AGENT_ROOMS_WAKE_SOCKET")
