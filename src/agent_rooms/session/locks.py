"""Name locks. An agent is alive for as long as its session holds `locks/<name>.lock`."""

from pathlib import Path

from agent_rooms.store.base import Base, make_folder
from agent_rooms.store.flock import FileLock, is_locked


def _path(base: Base, name: str) -> Path:
    return base.locks / f"{name}.lock"


def try_lock(base: Base, name: str) -> FileLock | None:
    """Return None if the lock is held. Retry then, since `is_held` takes it for an instant."""
    make_folder(base.locks)
    try:
        lock = FileLock(_path(base, name))
    except FileNotFoundError:
        return None
    if lock.try_acquire() and lock.is_in_place():
        return lock
    lock.release()
    return None


def is_held(base: Base, name: str) -> bool:
    return is_locked(_path(base, name))
