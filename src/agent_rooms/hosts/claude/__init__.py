"""This package wakes, sets up and checks Claude Code."""
