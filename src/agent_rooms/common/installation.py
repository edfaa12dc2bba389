"""Keeping a long-lived process working while an upgrade replaces its installed files.

A module imported after the upgrade might not match those already loaded. So on first use a session
imports everything that it will ever need. If the upgrade came first, it asks for a restart.
"""

import os
from importlib import import_module

import agent_rooms

# These are normally imported lazily, so that commands start faster.
_LAZY_MODULES = ("agent_rooms.store.database", "agent_rooms.supervisor.inbox", "psutil")


def _identity() -> tuple[int, int] | None:
    try:
        status = os.stat(agent_rooms.__file__)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


_IDENTITY_AT_START = _identity()
_is_complete = False


def was_replaced() -> bool:
    return _identity() != _IDENTITY_AT_START


def is_usable() -> bool:
    """Return False if the files were replaced before `preload_modules` had finished."""
    return _is_complete or not was_replaced()


def preload_modules(*modules: str) -> bool:
    """Import the lazy modules and `modules`. Return False if an upgrade came first."""
    global _is_complete
    try:
        for module in (*_LAZY_MODULES, *modules) if is_usable() else ():
            import_module(module)
    except Exception:
        if is_usable():
            raise
    _is_complete = is_usable()
    return _is_complete
