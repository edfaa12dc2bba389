"""Locks on files and folders. The kernel frees a lock even if its holder is killed."""

import fcntl
import os
from pathlib import Path

from agent_rooms.store.base import open_private, remove


class FileLock:
    """An open file that can be locked. A child that inherits `fd` shares the lock."""

    def __init__(self, path: Path, fd: int | None = None) -> None:
        """Open or create the file at `path`, unless it is already open as `fd`."""
        self._path = path
        self.fd = open_private(str(path), os.O_CREAT | os.O_RDWR) if fd is None else fd
        self._status = os.fstat(self.fd)

    def try_acquire(self, *, shared: bool = False) -> bool:
        try:
            fcntl.flock(self.fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def acquire(self) -> None:
        fcntl.flock(self.fd, fcntl.LOCK_EX)

    def unlock(self) -> None:
        """Free the lock, and keep the file open to take it again."""
        fcntl.flock(self.fd, fcntl.LOCK_UN)

    def is_in_place(self) -> bool:
        """Return False if the file was deleted or replaced, so that the lock excludes nobody."""
        try:
            return self.fd >= 0 and os.path.samestat(self._status, os.stat(self._path))
        except OSError:
            return False

    def release(self) -> None:
        """Close the file, which frees the lock unless a child still has it open."""
        os.close(self.fd)
        self.fd = -1

    def delete(self) -> None:
        remove(self._path)
        self.release()


def is_locked(path: Path) -> bool:
    """Return True if the lock is held. The check itself takes a shared lock for an instant."""
    try:
        probe = FileLock(path, os.open(path, os.O_RDONLY))
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        return not probe.try_acquire(shared=True)
    finally:
        probe.release()
