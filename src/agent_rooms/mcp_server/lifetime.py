"""Ending the server at once.

The kernel frees the name and the hub's socket, and every file is already whole, so there is
nothing to tidy. Tearing down the interpreter would take longer than the host waits.
"""

import os
import select
import signal
import sys
from typing import NoReturn

import trio


class Lifetime:
    def __init__(self, stdin: int, stdout: int) -> None:
        self._was_blocking = {fd: os.get_blocking(fd) for fd in (stdin, stdout)}
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: self.leave())
        for fd in self._was_blocking:
            os.set_blocking(fd, False)

    def leave(self, status: int = 0) -> NoReturn:
        try:
            for fd, blocking in self._was_blocking.items():  # A terminal shares the flag.
                os.set_blocking(fd, blocking)
        finally:
            os._exit(status)

    async def leave_after_hangup(self, fd: int, seconds: float) -> None:
        """Notice that the other end of `fd` has closed, even while we are not using it."""
        if sys.platform == "linux":
            with select.epoll() as hangups:
                try:
                    hangups.register(fd, 0)
                except PermissionError:  # A regular file has no other end.
                    return
                await trio.lowlevel.wait_readable(hangups.fileno())
            await trio.sleep(seconds)
            self.leave()
