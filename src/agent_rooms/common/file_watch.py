"""Waiting for file changes, with kqueue on macOS and inotify on Linux.

`Changes.wait` does not report what changed, so the caller must read the files again.
"""

import os
import select
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

import trio

# Which changes to a path are worth a wake-up. Each level includes the one before it:
# "gone" is a removal, "entries" adds a new entry, and "writes" adds a write or a lock's release.
Interest = Literal["gone", "entries", "writes"]

if sys.platform == "darwin":

    class Changes:
        def __init__(self) -> None:
            self._queue = select.kqueue()
            self._files: dict[tuple[int, int], int] = {}

        def arm(self, paths: Mapping[Path, Interest], pids: Iterable[int] = ()) -> None:
            """Watch `paths` in place of those watched before, and watch for the exit of `pids`.

            kqueue does not report a closed lock, so each lock's holder is watched by its PID.
            """
            gone = select.KQ_NOTE_DELETE | select.KQ_NOTE_RENAME
            stale = set(self._files)
            for path, interest in paths.items():
                with suppress(FileNotFoundError, NotADirectoryError):
                    status = path.stat()
                    file = status.st_dev, status.st_ino
                    stale.discard(file)
                    if file not in self._files:
                        self._files[file] = os.open(path, os.O_EVTONLY | os.O_NONBLOCK)
                        notes = gone if interest == "gone" else gone | select.KQ_NOTE_WRITE
                        self._add(self._files[file], select.KQ_FILTER_VNODE, notes)
            for file in stale:
                os.close(self._files.pop(file))
            for pid in pids:
                with suppress(ProcessLookupError, OverflowError):
                    self._add(pid, select.KQ_FILTER_PROC, select.KQ_NOTE_EXIT)

        def _add(self, what: int, kind: int, notes: int) -> None:
            how = select.KQ_EV_ADD | select.KQ_EV_CLEAR
            self._queue.control([select.kevent(what, kind, how, notes)], 0)

        async def wait(self) -> None:
            await trio.lowlevel.wait_readable(self._queue.fileno())
            self._queue.control(None, 256, 0)

        def close(self) -> None:
            self._queue.close()
            for fd in self._files.values():
                os.close(fd)

else:
    from inotify_simple import INotify, flags

    class Changes:
        def __init__(self) -> None:
            self._inotify = INotify(nonblocking=True)

        def arm(self, paths: Mapping[Path, Interest], pids: Iterable[int] = ()) -> None:
            """Add `paths` to what is watched.

            `pids` is not needed here. Only a holder opens its lock for writing, so CLOSE_WRITE on a
            lock reports the holder's exit.
            """
            gone = flags.DELETE | flags.MOVED_FROM | flags.DELETE_SELF | flags.MOVE_SELF
            entries = gone | flags.CREATE | flags.MOVED_TO | flags.ATTRIB
            masks = {"gone": gone, "entries": entries, "writes": entries | flags.CLOSE_WRITE}
            for path, interest in paths.items():
                with suppress(FileNotFoundError, NotADirectoryError):
                    self._inotify.add_watch(path, masks[interest])

        async def wait(self) -> None:
            await trio.lowlevel.wait_readable(self._inotify.fileno())
            with suppress(BlockingIOError):
                os.read(self._inotify.fileno(), 1 << 16)

        def close(self) -> None:
            self._inotify.close()
