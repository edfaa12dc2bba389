"""This module locks files and folders. The kernel frees a lock however its last holder dies."""

import fcntl
import os
from pathlib import Path

from agent_rooms.store.base import open_private, remove


class FileLock:
    """This is an open file that can be locked. A child that inherits `fd` shares the lock."""

    def __init__(self, path: Path, fd: int | None = None) -> None:
        """Open the file at `path`, creating it if need be, unless it is open already as `fd`."""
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
        """Block until the lock is ours."""
        fcntl.flock(self.fd, fcntl.LOCK_EX)

    def unlock(self) -> None:
        """Free the lock, and keep the file open to take it again."""
        fcntl.flock(self.fd, fcntl.LOCK_UN)

    def is_in_place(self) -> bool:
        """Say whether others would still open this file, which they do not once it is deleted."""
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
    """Say whether anyone holds the lock. Finding out holds it for an instant."""
    try:
        probe = FileLock(path, os.open(path, os.O_RDONLY))
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        return not probe.try_acquire(shared=True)
    finally:
        probe.release()
