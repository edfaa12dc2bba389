"""Holding a name: its lock and its badge, and putting both back after a reset."""

import logging
import os
from typing import Any

import trio
from attrs import evolve

from agent_rooms.core.badge import Badge, Place
from agent_rooms.core.errors import Refusal
from agent_rooms.core.words import guide
from agent_rooms.store import badges
from agent_rooms.store.base import Base
from agent_rooms.store.locks import NameLock, try_lock

log = logging.getLogger(__name__)


async def claim(base: Base, name: str) -> NameLock:
    """Take a name's lock. Whoever asks if the name is alive holds it for an instant, so retry."""
    for _ in range(15):
        if lock := try_lock(base, name):
            return lock
        await trio.sleep(0.02)
    raise Refusal(guide.name_taken(name))


class Identity:
    def __init__(self, base: Base, lock: NameLock, badge: Badge) -> None:
        self._base = base
        self._lock = lock
        self._path = str(badges.path_of(base, badge.name))
        self.badge = badge
        self.name = badge.name

    def change(self, **changes: Any) -> None:
        """Change the badge. If it cannot be written, nothing changes and the cause is raised."""
        badge = evolve(self.badge, **changes)
        self._write(badge)
        self.badge = badge

    def note(self, **changes: Any) -> None:
        """Record what has already happened. If it cannot be written, the next write has it."""
        badge = evolve(self.badge, **changes)
        if badge != self.badge:
            self.badge = badge
            try:
                self._write(badge)
            except OSError as error:
                log.warning("cannot write the badge of %s: %s", self.name, error)

    def note_places(self, places: dict[str, Place]) -> None:
        mine = {room: place for room, place in places.items() if self.badge.is_in(room)}
        self.note(places=self.badge.places | mine)

    def is_intact(self) -> bool:
        return self._lock.is_in_place() and os.access(self._path, os.F_OK)

    async def restore(self) -> None:
        """Refuses if another session has taken the name since its lock was deleted."""
        if not self._lock.is_in_place():
            stale, self._lock = self._lock, await claim(self._base, self.name)
            stale.release()
        badges.write(self._base, self.badge)
        log.info("put back the badge of %s", self.name)

    def release(self) -> None:
        self._lock.release()

    def _write(self, badge: Badge) -> None:
        if self._lock.is_in_place():  # Otherwise the name may be another's: `restore` finds out.
            badges.write(self._base, badge)
