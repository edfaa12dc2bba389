"""Holding a name: its lock, writing its badge, and putting both back after a reset."""

import logging
import os
from typing import Any, NoReturn

import trio
from attrs import evolve

from agent_rooms.core.attention.attention import Attention
from agent_rooms.core.errors import Refusal
from agent_rooms.core.words import guide
from agent_rooms.store import badges
from agent_rooms.store.base import Base
from agent_rooms.store.flock import FileLock
from agent_rooms.store.locks import try_lock

log = logging.getLogger(__name__)

# The least time between two writes that can wait. A kill in it costs a repeat, never a message.
_BETWEEN_WRITES = 0.1


async def claim(base: Base, name: str) -> FileLock:
    """Take a name's lock. Whoever asks if the name is alive holds it for an instant, so retry."""
    for _ in range(15):
        if lock := try_lock(base, name):
            return lock
        await trio.sleep(0.02)
    raise Refusal(guide.name_taken(name))


class Identity:
    def __init__(self, base: Base, lock: FileLock, attention: Attention) -> None:
        self._base = base
        self._lock = lock
        self._attention = attention
        self._written = attention.badge
        self._unsaved = trio.Event()
        self.path = badges.path_of(base, attention.you)

    def note(self, **changes: Any) -> None:
        """Record what has happened, with any `changes` to the badge, in a moment."""
        if changes:
            self._attention.badge = evolve(self._attention.badge, **changes)
        self._unsaved.set()

    def write(self) -> None:
        badge = self._attention.badge
        # Without the lock the name may be another's: `restore` finds out.
        if badge != self._written and self._lock.is_in_place():
            badges.write(self._base, badge)
            self._written = badge

    def save(self) -> None:
        """Record it now. If that fails, the next write has it."""
        try:
            self.write()
        except OSError as error:
            log.warning("cannot write the badge of %s: %s", self._attention.you, error)

    async def keep_saving(self) -> NoReturn:
        while True:
            await self._unsaved.wait()
            self._unsaved = trio.Event()
            self.save()
            await trio.sleep(_BETWEEN_WRITES)

    def is_intact(self) -> bool:
        return self._lock.is_in_place() and os.access(self.path, os.F_OK)

    async def restore(self) -> None:
        """Refuses if another session has taken the name since its lock was deleted."""
        if not self._lock.is_in_place():
            stale, self._lock = self._lock, await claim(self._base, self._attention.you)
            stale.release()
        badges.write(self._base, self._attention.badge)
        log.info("put back the badge of %s", self._attention.you)

    def release(self) -> None:
        self.save()
        self._lock.release()
