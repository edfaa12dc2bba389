"""`checks/logs/<at>.log`: the output of the check of one result. It stays on this machine."""

import os
import re
from contextlib import suppress
from pathlib import Path
from types import TracebackType

from agent_rooms.messages.message import Message
from agent_rooms.store.base import Base, make_folder, names_in, open_private, remove

# A log keeps this much of the start of the output and of its end, so that it cannot fill the disk.
HEAD, TAIL = 16 << 20, 1 << 20
# The newest logs are kept, up to this many bytes in all. Each counts as at least 1 MiB.
_KEPT_BYTES, _SMALLEST = 256 << 20, 1 << 20
# How many bytes at the end of a log a model is shown.
_SHOWN = 3_000
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def path_of(base: Base, submitted_at: int) -> Path:
    return base.checks / "logs" / f"{submitted_at}.log"


def ending_of(base: Base, verdict: Message) -> tuple[str, str]:
    """Return the end of a failed check's output and the path of its log, or two empty strings."""
    for at in verdict.ids_in("checked"):
        with suppress(OSError), (path := path_of(base, at)).open("rb") as log:
            start = log.seek(max(0, log.seek(0, os.SEEK_END) - _SHOWN))
            text = _COLOURS.sub("", log.read().decode(errors="replace")).strip()
            return f"…{text}" if start else text, str(path)
    return "", ""


def _remove_the_oldest(folder: Path) -> None:
    total = 0
    for name in sorted(names_in(folder), reverse=True):
        with suppress(FileNotFoundError):
            total += max(_SMALLEST, (folder / name).stat().st_size)
        if total > _KEPT_BYTES:
            remove(folder / name)


class Log:
    """A log that is being written. A failed write, as on a full disk, only loses output."""

    def __init__(self, path: Path) -> None:
        make_folder(path.parent)
        _remove_the_oldest(path.parent)
        self._fd = open_private(str(path), os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        self._size = 0
        self._tail = bytearray()

    def add(self, output: bytes) -> None:
        fits = max(0, HEAD - self._size)
        self._size += len(output)
        self._write(output[:fits])
        self._tail += output[fits:]
        del self._tail[:-TAIL]

    def _write(self, output: bytes) -> None:
        with suppress(OSError):
            while output:
                output = output[os.write(self._fd, output) :]

    def __enter__(self) -> "Log":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        if left_out := max(0, self._size - HEAD - TAIL):
            self._write(f"\n[{left_out:,} bytes are left out here]\n".encode())
        self._write(bytes(self._tail))
        os.close(self._fd)
