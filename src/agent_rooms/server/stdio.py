"""Line I/O on stdin and stdout.

The SDK's transport reads in a thread, which is slow and cannot be cancelled, and has no limit on
line length.
"""

import select
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import trio

from agent_rooms.common.streams import LineReader, LineWriter


class Stdio:
    def __init__(self, stdin: int, stdout: int, exit: Callable[[], NoReturn]) -> None:
        self.stdin, self.stdout, self.exit = stdin, stdout, exit
        self.receive = LineReader(stdin).receive
        self._writer = LineWriter(stdout)

    async def write(self, line: bytes) -> None:
        try:
            await self._writer.send(line)
        except OSError:
            self.exit()


async def wait_for_hangup(fd: int, *, reading: bool) -> None:
    """Return when the other end of `fd` closes. Never returns for a file, or outside Linux."""
    if sys.platform == "linux":
        with select.epoll() as hangups, suppress(PermissionError):  # A file has no other end.
            hangups.register(fd, select.EPOLLRDHUP if reading else 0)
            await trio.lowlevel.wait_readable(hangups.fileno())
            return
    await trio.sleep_forever()
