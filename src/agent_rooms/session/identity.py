"""Holds a name's lock, saves its agent record, and restores both after a reset deletes them."""

import logging
import os
from typing import NoReturn

import trio

from agent_rooms.common.errors import UserError
from agent_rooms.delivery.read_state import ReadState
from agent_rooms.server import guide
from agent_rooms.session import agent_records
from agent_rooms.session.locks import try_lock
from agent_rooms.store.base import Base
from agent_rooms.store.flock import FileLock

log = logging.getLogger(__name__)

# Minimum seconds between background writes. If the process is killed before one, a message may be
# delivered again, but none is lost.
_BETWEEN_WRITES = 0.1


async def claim(base: Base, name: str) -> FileLock:
    """Take a name's lock, or raise `UserError` if a live session holds it.

    Retry for 300 ms, since a liveness check also holds the lock for an instant.
    """
    for _ in range(15):
        if lock := try_lock(base, name):
            return lock
        await trio.sleep(0.02)
    raise UserError(guide.name_taken(name))


class Identity:
    """Each write is synced, which can take seconds, and so runs in a thread."""

    def __init__(self, base: Base, lock: FileLock, read_state: ReadState) -> None:
        self._base = base
        self._lock = lock
        self._read_state = read_state
        self._written = read_state.record
        self._writing = trio.Lock()
        self._unsaved = trio.Event()
        self.path = agent_records.path_of(base, read_state.you)

    def write_soon(self) -> None:
        self._unsaved.set()

    async def saved(self) -> None:
        """Write the record now, unless only read positions and counters have changed."""
        if self._read_state.record.without_progress() != self._written.without_progress():
            await self.write()

    async def write(self, *, even_if_unchanged: bool = False) -> None:
        async with self._writing:
            record = self._read_state.record
            # Without the lock, another session may have the name. `restore` checks that.
            if (even_if_unchanged or record != self._written) and self._lock.is_in_place():
                await trio.to_thread.run_sync(agent_records.write, self._base, record)
                self._written = record

    async def try_to_write(self) -> bool:
        """Write the record, and only log a failure: the next write includes the same changes."""
        try:
            await self.write()
        except OSError as error:
            log.warning("cannot write the agent record of %s: %s", self._read_state.you, error)
            return False
        return True

    async def keep_saving(self) -> NoReturn:
        while True:
            await self._unsaved.wait()
            self._unsaved = trio.Event()
            await self.try_to_write()
            await trio.sleep(_BETWEEN_WRITES)

    def is_intact(self) -> bool:
        return self._lock.is_in_place() and os.access(self.path, os.F_OK)

    async def restore(self) -> None:
        """Recreate the lock and the record. Raise `UserError` if another session has the name."""
        if not self._lock.is_in_place():
            stale, self._lock = self._lock, await claim(self._base, self._read_state.you)
            stale.release()
        await self.write(even_if_unchanged=True)
        log.info("restored the agent record of %s", self._read_state.you)

    async def release(self) -> None:
        with trio.CancelScope(shield=True):
            await self.try_to_write()
        self._lock.release()
