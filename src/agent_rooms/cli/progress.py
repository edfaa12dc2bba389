"""Shows the progress of building the index, which takes seconds in a large folder."""

import sys
from collections.abc import Iterable

from agent_rooms.store import index
from agent_rooms.store.base import Base

# Fewer messages than this are indexed in about half a second, and a count would only flicker.
_LONG_BUILD = 5_000


def catch_up(base: Base, rooms: Iterable[str]) -> None:
    """Update the index, showing a count on stderr. Call it before a query that needs the index.

    If stderr is not a terminal, this does nothing, and the query updates the index itself.
    """
    line = ""

    def show(done: int, total: int) -> None:
        nonlocal line
        if total >= _LONG_BUILD:
            line = f"Indexing: {done:,} of {total:,} messages"
            print(line, end="\r", file=sys.stderr, flush=True)

    if sys.stderr.isatty():
        index.catch_up(base, rooms, show)
    if line:
        print(" " * len(line), end="\r", file=sys.stderr, flush=True)
