"""The layout of the base folder, and how its files are read and written."""

import errno
import json
import logging
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar, cast

from agent_rooms.common import frames
from agent_rooms.common.convert import Data, dump, load
from agent_rooms.common.errors import UserError
from agent_rooms.messages.names import is_room
from agent_rooms.store.sync import sync, sync_parents

T = TypeVar("T")
log = logging.getLogger(__name__)

# Attempts at a write whose folder is being removed by a reset.
ATTEMPTS = 10
# Seconds after which a temporary file must have been left by a killed process.
ABANDONED = 600
# Spare files in `tmp/` reserve disk space, which `Base.retry_if_disk_full` frees when the disk is
# full. They have enough inodes and blocks for a socket, a few markers and an archive's folders.
_SPARES = [f"spare-{number}" for number in range(12)]
_SPARE_BYTES = 8192
# Spares are made only if the disk has space for this many. Otherwise they would use up what a
# prune has just freed for messages.
_MIN_FREE = 2 * len(_SPARES)
# How many parsed files are cached, and the largest in bytes.
_CACHE_SIZE, _SMALL_FILE = 4096, 4096
# Two changes within this many microseconds may be given the same time by the kernel.
TICK = 20_000


def token() -> str:
    return os.urandom(12).hex()


class Base:
    """The folder of one space, and the paths in it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.socket = path / "hub.sock"
        self.log = path / "agent-rooms.log"
        self.rooms = path / "rooms"
        self.agents = path / "agents"
        self.locks = path / "locks"
        self.archive = path / "archive"
        self.paused = path / "paused"
        self.resumed = path / "resumed"
        self.membership_changes = path / "steering"
        self.activity = path / "activity"
        self.progress = path / "progress"
        self.nameless = path / "nameless"
        self.checks = path / "checks"
        self.usage = path / "usage"
        self.pins = path / "pins"
        self.damaged = path / "damaged"
        self.supervised = path / "supervised"
        self.web = path / "web"
        self.link = path / "link.json"
        self.tmp = path / "tmp"

    def room_names(self) -> list[str]:
        try:
            with os.scandir(self.rooms) as entries:
                return sorted(each.name for each in entries if is_room(each.name) and each.is_dir())
        except (FileNotFoundError, NotADirectoryError):
            return []

    def make_room(self, room: str) -> None:
        make_folder(self.rooms / room)

    def write_temporary(self, prefix: str, content: bytes) -> str:
        """Write a new private file under `tmp/`. The caller moves, links or removes it."""
        path = f"{self.tmp}/{prefix}-{token()}"
        try:
            fd = open_private(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
            try:
                while content:
                    content = content[os.write(fd, content) :]
            finally:
                os.close(fd)
        except OSError:
            remove(path)
            raise
        return path

    def replace(self, path: Path, content: bytes, *, durable: bool = True) -> None:
        """Write `content` to `path` atomically.

        A `durable` write survives a power cut, and may block for seconds (see `sync.py`).
        """
        for attempt in range(1, ATTEMPTS + 1):
            try:
                temporary = self.write_temporary("file", content)
                try:
                    if durable:
                        sync(temporary)
                    os.replace(temporary, path)
                except OSError:
                    remove(temporary)
                    raise
                if durable:
                    sync(path.parent)
                    if attempt > 1:
                        sync_parents(path.parent)
                return
            except FileNotFoundError:
                if attempt == ATTEMPTS:
                    raise
                make_folder(self.tmp)
                make_folder(path.parent)

    def overwrite(self, path: Path, content: bytes) -> None:
        """Replace a small JSON file that reports a current state, even on a full disk.

        If there is no space for a new file, the old one is rewritten in place. That is not atomic,
        so a reader must tolerate damage.
        """
        try:
            self.replace(path, content, durable=False)
        except OSError:
            if not path.exists():
                self.retry_if_disk_full(lambda: self.replace(path, content, durable=False))
                return
            with path.open("r+b", buffering=0) as file:
                size = file.seek(0, os.SEEK_END)
                # Grow it with white space first. If that fails, it still holds its old value.
                while padding := b" " * (len(content) - size):
                    size += self.retry_if_disk_full(partial(file.write, padding))
                os.pwrite(file.fileno(), content.ljust(size), 0)

    def is_full(self) -> bool:
        """Return True if the disk has too little space, or too few inodes, for a few messages."""
        return self._room_for_spares() < 2

    def _room_for_spares(self) -> float:
        """Return how many files of a spare's size fit on the disk."""
        with suppress(OSError):
            disk = os.statvfs(self.path)
            # Some file systems count neither blocks nor inodes, and report a total of 0.
            by_bytes = disk.f_bavail * disk.f_frsize // _SPARE_BYTES if disk.f_blocks else math.inf
            return min(by_bytes, disk.f_favail if disk.f_files else math.inf)
        return math.inf

    def delete(self, path: Path) -> None:
        """Remove a file, if it is there, so that a power cut does not bring it back."""
        with suppress(FileNotFoundError):
            os.unlink(path)
            sync(path.parent)

    def report_damage(self, path: str | Path, why: str) -> None:
        """Log a file that cannot be read, and leave a marker at the same path under `damaged/`.

        The inbox lists the file for as long as it stays damaged, and no read position passes it.
        """
        log_damage(str(path), why)
        marker = self.damaged / os.path.relpath(path, self.path)

        def mark() -> None:
            make_folder(marker.parent)
            marker.touch(0o600)
            self.supervised.touch(0o600)  # A live session then starts the supervisor, to alert.

        if not os.access(marker, os.F_OK):
            with suppress(OSError):  # A read-only folder can still be read.
                self.retry_if_disk_full(mark)

    def clean_tmp(self) -> None:
        """Remove abandoned files from `tmp/`, and create any missing spare files."""
        names = set(names_in(self.tmp))
        for name in names.difference(_SPARES):
            with suppress(OSError):
                if (self.tmp / name).lstat().st_mtime < time.time() - ABANDONED:
                    remove(self.tmp / name)
        if not self.tmp.is_dir() or self._room_for_spares() < _MIN_FREE:
            return
        with suppress(OSError):
            for name in set(_SPARES) - names:
                os.rename(self.write_temporary("file", os.urandom(_SPARE_BYTES)), self.tmp / name)

    def retry_if_disk_full(self, write: Callable[[], T]) -> T:
        """Do a small write even on a full disk, by deleting spare files until it succeeds.

        This is for writes that are needed to recover from a full disk, such as the hub socket.
        """
        for name in _SPARES:
            try:
                return write()
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                remove(self.tmp / name)
        return write()


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def make_folder(path: Path) -> None:
    """Make a folder and its parents, as `mkdir -p` does, with every new folder private."""
    while True:
        try:
            return path.mkdir(0o700)
        except FileExistsError:
            return None
        except FileNotFoundError:
            if path.parent.is_symlink() and not path.parent.exists():
                raise
            make_folder(path.parent)


def remove(path: str | Path) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def names_in(folder: str | Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def to_json(value: object) -> bytes:
    """Encode a value as a file's content. It is one line, since `indent` is far slower."""
    return f"{frames.escape(json.dumps(dump(value), ensure_ascii=False))}\n".encode()


def read_value(cls: type[T], path: str | Path) -> T | None:
    """Return None if the file is missing, and raise `UserError` if it is damaged."""
    data = read_json(path)
    return None if data is None else load(cls, data)


def read_json(path: str | Path) -> Data | None:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            content = os.read(fd, os.fstat(fd).st_size)
        finally:
            os.close(fd)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        # Running out of descriptors or memory does not mean that the file is damaged.
        if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
            raise
        raise UserError(error.strerror) from None
    return frames.decode(content)


def read_cached(path: str, parse: Callable[[str], T], *, is_rewritten: bool = True) -> T:
    """Parse a file, or return the cached result if the file is small and unchanged."""
    try:
        status = os.stat(path)
    except OSError:
        return parse(path)  # `parse` tells a missing file from a damaged one.
    # Timestamps advance only once per kernel tick, and a replaced file may reuse its inode.
    is_fresh = is_rewritten and abs(time.time_ns() - status.st_ctime_ns) // 1000 < TICK
    if status.st_size > _SMALL_FILE or is_fresh:
        return parse(path)
    version, entry = (status.st_ino, status.st_ctime_ns, status.st_size), _cache_entry(parse, path)
    known_version, value = entry.last
    if known_version != version:
        value = parse(path)
        entry.last = version, value
    return cast(T, value)


class _CacheEntry:
    """A file's version and parsed value, in one attribute so that no thread sees a mixed pair."""

    __slots__ = ("last",)

    def __init__(self) -> None:
        self.last: tuple[object, object] = None, None


@lru_cache(maxsize=_CACHE_SIZE)
def _cache_entry(parse: Callable[[str], object], path: str) -> _CacheEntry:
    return _CacheEntry()


@lru_cache(maxsize=256)
def log_damage(path: str, why: str) -> None:
    """Log a skipped file, once."""
    log.warning("skipped %s: %s", path, why)
