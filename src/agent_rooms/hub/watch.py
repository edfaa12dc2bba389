"""The watch wakes a process when the hub's socket is replaced, or a badge or lock is deleted."""

import logging
import sys
from pathlib import Path

import trio

from agent_rooms.common.errors import explain
from agent_rooms.common.file_watch import Changes, Interest
from agent_rooms.store.base import Base

log = logging.getLogger(__name__)


class Watch:
    """A watch waits for changes in the base folder.

    If the kernel will not watch for us, `problem` says why, and `wait` returns once a second.
    """

    def __init__(self, base: Base) -> None:
        self._base = base
        self._changes: Changes | None = None
        # The badges of this process's agents.
        self.badges: set[Path] = set()
        self.problem: str | None = None

    def arm(self) -> None:
        """Watch the folders that are there now. Call this before reading them, to miss nothing."""
        base = self._base
        # Badges are rewritten all day, so only a removal may wake anyone. kqueue cannot tell that
        # from a rewrite in their folder, so there each process watches its own.
        paths: dict[Path, Interest] = {base.agents: "gone", base.locks: "gone"}
        if sys.platform == "darwin":
            paths = dict.fromkeys(self.badges or [base.agents], "gone")
            paths[base.locks] = "entries"
        try:
            self._changes = self._changes or Changes()
            self._changes.arm({base.path: "entries", **paths})
            self.problem = None
        except OSError as error:
            if not self.problem:
                log.warning("cannot watch the folder, so looking once a second: %s", error)
            self.problem = explain(error)

    async def wait(self) -> None:
        await (self._changes.wait() if self._changes and not self.problem else trio.sleep(1))

    def close(self) -> None:
        if self._changes:
            self._changes.close()
