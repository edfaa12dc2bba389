"""Having the inbox reviewed at a time when this process may have ended.

Each way leaves a small shell waiting, which then turns into `python -m agent_rooms.alerts.review`.
"""

import math
import os
import sys
from contextlib import suppress

from agent_rooms.alerts.command import start_detached
from agent_rooms.store.base import Base


def _shell(base: Base, wait: str) -> list[str]:
    review = [sys.executable, "-P", "-m", "agent_rooms.alerts.review", str(base.path)]
    return ["/bin/sh", "-c", f'{wait}; exec "$@"', "agent-rooms", *review]


def review_in(base: Base, seconds: float) -> None:
    start_detached(_shell(base, f"sleep {math.ceil(seconds)}"))


class Deadman:
    """While armed, it has the inbox reviewed if this process ends, however that happens.

    The last session to die cannot report its own death. So a shell reads a pipe that only this
    process holds open. A line disarms it, and the pipe's end sets it off.
    """

    def __init__(self, base: Base) -> None:
        self._base = base
        self._pipe: int | None = None

    def arm(self) -> None:
        if self._pipe is None:
            theirs, self._pipe = os.pipe()
            try:
                start_detached(_shell(self._base, "read -r line && exit"), stdin=theirs)
            finally:
                os.close(theirs)

    def disarm(self) -> None:
        if self._pipe is not None:
            with suppress(BrokenPipeError):
                os.write(self._pipe, b"\n")
            self.set_off()

    def set_off(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None
