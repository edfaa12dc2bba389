"""The heartbeat lets clients tell a busy hub from a frozen one: a working hub touches a file.

The file is under `tmp/`, which no process watches. It is named after the hub's socket, so that a
replaced hub's beats do not count for its successor. An idle hub does not beat, and has no timer.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

from agent_rooms.store.base import Base, open_private

# Seconds without a reply or a beat, after which a client replaces the hub.
DEADLINE = 1.0
# Seconds without a reply, after which a client replaces even a hub that beats.
PATIENCE = 30.0
# Minimum seconds between beats. Several must fit in `DEADLINE`.
INTERVAL = 0.2


def path_of(base: Base, identity: tuple[int, int] | None) -> Path:
    return base.tmp / "-".join(map(str, ("pulse", *(identity or ()))))


def last_beat(path: Path) -> float:
    """Return the time of the last beat, in seconds since 1970, or 0 if there has been none."""
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


class Heartbeat:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._next_beat = 0.0
        self._running_threads = 0
        self._thread_started = trio.Event()

    def beat(self) -> None:
        if (moment := time.monotonic()) >= self._next_beat:
            self._next_beat = moment + INTERVAL
            with suppress(OSError):
                os.close(open_private(str(self.path), os.O_CREAT | os.O_WRONLY))
                os.utime(self.path)

    @contextmanager
    def beating(self) -> Iterator[None]:
        """Keep the heartbeat going during a block in which a thread does the hub's work."""
        self._running_threads += 1
        self._thread_started.set()
        try:
            yield
        finally:
            self._running_threads -= 1

    async def run(self) -> None:
        """Beat whenever a `beating` block is open. This task runs for as long as the hub does."""
        while True:
            await self._thread_started.wait()
            while self._running_threads:
                self.beat()
                await trio.sleep(INTERVAL)
            self._thread_started = trio.Event()
