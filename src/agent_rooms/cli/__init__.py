"""The commands of `agent-rooms`. Start at `main.py`, which lists them all.

A command's `--help` is its summary from `main.py`, followed by its docstring, if it has one.

Slow modules, such as the chat screen, are imported only by the commands that need them.
"""
