"""How a busy hub is told from a frozen one: while it works, it touches a file.

The file is under `tmp/`, which nobody watches, and is named after the hub's socket, so that a
deposed hub cannot vouch for its successor. An idle hub touches nothing, and has no timer.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

from agent_rooms.store.base import Base, open_private

# How long a hub may be silent, with no beat, before it is deposed.
DEADLINE = 1.0
# How long a hub that beats may keep one client waiting. Past this, it is stuck in another way.
PATIENCE = 30.0
# Several beats fit in a client's deadline, and they cost nothing beside the commits between them.
INTERVAL = 0.2


def path_of(base: Base, identity: tuple[int, int] | None) -> Path:
    return base.tmp / "-".join(map(str, ("pulse", *(identity or ()))))


def last_beat(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


class Heartbeat:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._due = 0.0
        self._waits = 0
        self._waiting = trio.Event()

    def beat(self) -> None:
        if (moment := time.monotonic()) >= self._due:
            self._due = moment + INTERVAL
            with suppress(OSError):
                os.close(open_private(str(self.path), os.O_CREAT | os.O_WRONLY))
                os.utime(self.path)

    @contextmanager
    def kept_up(self) -> Iterator[None]:
        """Go on beating while a thread does the work."""
        self._waits += 1
        self._waiting.set()
        try:
            yield
        finally:
            self._waits -= 1

    async def keep_up(self) -> None:
        while True:
            await self._waiting.wait()
            while self._waits:
                self.beat()
                await trio.sleep(INTERVAL)
            self._waiting = trio.Event()
