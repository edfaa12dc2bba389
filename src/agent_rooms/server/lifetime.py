"""Immediate exit, on a signal or when the host has gone.

No cleanup is needed: the kernel releases the name and the hub socket, and no file is ever half
written. Interpreter shutdown would take longer than the host waits.
"""

import os
import signal
from typing import NoReturn


class Lifetime:
    """Makes stdin and stdout non-blocking, and restores them on exit."""

    def __init__(self, stdin: int, stdout: int) -> None:
        self._was_blocking = {fd: os.get_blocking(fd) for fd in (stdin, stdout)}
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: self.exit())
        for fd in self._was_blocking:
            os.set_blocking(fd, False)

    def exit(self, status: int = 0) -> NoReturn:
        try:
            for fd, blocking in self._was_blocking.items():  # A terminal shares the flag.
                os.set_blocking(fd, blocking)
        finally:
            os._exit(status)
