"""Helpers shared by the tests, the chaos runs and the benchmarks."""

from tests.support.world import (
    FIXTURES,
    SCRIPT,
    WATCHDOG,
    Local,
    Raw,
    World,
    blocked,
    message,
    move_all_to_the_archive,
    settled,
    texts,
)

__all__ = [
    "FIXTURES",
    "SCRIPT",
    "WATCHDOG",
    "Local",
    "Raw",
    "World",
    "blocked",
    "message",
    "move_all_to_the_archive",
    "settled",
    "texts",
]
