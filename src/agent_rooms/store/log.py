"""One log for all processes, of elections, skipped files and faults, but no message text."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from agent_rooms.common.text import escape_controls, well_formed
from agent_rooms.store.base import open_private

# The size in bytes at which the log is rotated. Only the log and the one before it are kept.
MAX_LOG = 256 * 1024
_MAX_RECORD = 4_000


class SharedLog(logging.Handler):
    """Reopens the file for each record, since other processes rotate it and users delete it."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self.setFormatter(logging.Formatter("%(asctime)s [%(process)d] %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        line = well_formed(escape_controls(self.format(record)[-_MAX_RECORD:])) + "\n"
        with suppress(OSError), open(self._path, "ab", opener=open_private) as file:
            file.write(line.encode())
            if file.tell() > MAX_LOG:
                os.replace(self._path, f"{self._path}.1")


def log_to(path: Path) -> None:
    logging.basicConfig(handlers=[SharedLog(path)], level=logging.WARNING, force=True)
    logging.getLogger("agent_rooms").setLevel(logging.INFO)
