"""Owning a name: a `flock` on `locks/<name>.lock`, which the kernel frees when its holder dies."""

import fcntl
import os
from pathlib import Path

from agent_rooms.store.base import Base, make_folder, open_private, remove


def _path(base: Base, name: str) -> Path:
    return base.locks / f"{name}.lock"


class NameLock:
    def __init__(self, path: Path, fd: int) -> None:
        self._path = path
        self._fd = fd
        self._status = os.fstat(fd)

    def is_in_place(self) -> bool:
        """Whether the file that we hold is still the one that others would try."""
        try:
            return self._fd >= 0 and os.path.samestat(self._status, os.stat(self._path))
        except OSError:
            return False

    def release(self) -> None:
        os.close(self._fd)
        self._fd = -1

    def delete(self) -> None:
        remove(self._path)
        self.release()


def try_lock(base: Base, name: str) -> NameLock | None:
    """Take the name if nobody holds it. `is_held` holds it for an instant, so try again."""
    make_folder(base.locks)
    path = _path(base, name)
    try:
        fd = open_private(str(path), os.O_CREAT | os.O_RDWR)
    except FileNotFoundError:
        return None
    lock = NameLock(path, fd)
    if _flock(fd, fcntl.LOCK_EX) and lock.is_in_place():
        return lock
    lock.release()
    return None


def is_held(base: Base, name: str) -> bool:
    try:
        fd = os.open(_path(base, name), os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        return not _flock(fd, fcntl.LOCK_SH)
    finally:
        os.close(fd)


def _flock(fd: int, mode: int) -> bool:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
