"""Wakes a process when the hub's socket is replaced, or an agent record or lock is deleted."""

import logging
import sys
from pathlib import Path

import trio

from agent_rooms.common.errors import explain
from agent_rooms.common.file_watch import Changes, Interest
from agent_rooms.store.base import Base

log = logging.getLogger(__name__)


class Watch:
    """If the kernel refuses the watch, `problem` says why, and `wait` returns once a second."""

    def __init__(self, base: Base) -> None:
        self._base = base
        self._changes: Changes | None = None
        # The records of this process's agents.
        self.records: set[Path] = set()
        self.problem: str | None = None

    def arm(self) -> None:
        """Watch the folders that exist now. Call this before reading them, to miss nothing."""
        base = self._base
        # Agent records are rewritten often, so only a deletion should wake a process. On a folder,
        # kqueue cannot tell the two apart, so on macOS each process watches its own records.
        paths: dict[Path, Interest] = {base.agents: "gone", base.locks: "gone"}
        if sys.platform == "darwin":
            paths = dict.fromkeys(self.records or [base.agents], "gone")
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
