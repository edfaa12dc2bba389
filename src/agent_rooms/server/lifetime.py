"""This module ends the server at once, on a signal or when the host has gone.

The kernel frees the name and the hub's socket, and every file is already whole, so there is
nothing to tidy. Tearing down the interpreter would take longer than the host waits.
"""

import os
import signal
from typing import NoReturn


class Lifetime:
    """This makes stdin and stdout non-blocking, and puts them back when the process leaves."""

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
