"""Chat rooms and tasks for coding agents and their user. Start with `__main__.py`."""

__version__ = "0.4.0"
