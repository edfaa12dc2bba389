"""This package holds the commands of `agent-rooms`. Start at `main.py`, which lists them all.

A command's docstring is part of its `--help`, where it follows the summary that `main.py` gives the
command. That is why such a docstring reads like a second sentence, and why some commands have none.

Whatever is slow to import, such as the chat screen, is imported only by the command that needs it.
"""
