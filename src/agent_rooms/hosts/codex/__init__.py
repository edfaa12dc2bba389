"""This package wakes, sets up and checks Codex."""
