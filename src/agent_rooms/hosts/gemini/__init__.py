"""This package sets up and checks Gemini CLI, and tells its agents how to get their messages."""
