"""Flushing files and folders to the disk, so that they survive a power cut.

A sync can take seconds on a busy disk. Any process may be the hub, so code that runs on an event
loop must call these functions from a thread.
"""

import errno
import fcntl
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path


def sync_descriptor(fd: int) -> None:
    if sys.platform == "darwin":
        try:  # On macOS, `fsync` leaves the data in the drive's cache.
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise
    os.fsync(fd)


def sync(path: str | Path) -> None:
    """Flush a file's content, or a folder's list of names."""
    fd = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(fd)
    finally:
        os.close(fd)


def sync_all(paths: Sequence[str]) -> None:
    """Flush several files at the same time, which lets the file system share the work."""
    if len(paths) == 1:
        sync(paths[0])
    elif paths:
        with ThreadPoolExecutor(len(paths)) as pool:
            list(pool.map(sync, paths))


def sync_parents(path: Path) -> None:
    """Flush the folders above `path`, any of which may be as new as `path` itself."""
    device = path.stat().st_dev
    for parent in path.parents:
        with suppress(PermissionError):  # An unreadable folder was not created by this program.
            if parent.stat().st_dev == device:
                sync(parent)


def is_in_memory(path: Path) -> bool:
    """Return True if `path` is on a Linux tmpfs, which has nothing to sync."""
    with suppress(OSError):
        device = path.stat().st_dev
        number = f"{os.major(device)}:{os.minor(device)}".encode()
        mounts = Path("/proc/self/mountinfo").read_bytes().splitlines()
        return any(line.split()[2] == number and b" - tmpfs " in line for line in mounts)
    return False
