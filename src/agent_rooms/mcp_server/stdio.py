"""Lines over stdin and stdout.

The SDK's own transport reads in a thread, which is slow and cannot be cancelled, and
it holds a line of any length.
"""

import select
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import trio

from agent_rooms.streams import LineReader, LineWriter


class Stdio:
    """`leave` ends the process."""

    def __init__(self, stdin: int, stdout: int, leave: Callable[[], NoReturn]) -> None:
        self.stdin, self.stdout, self.leave = stdin, stdout, leave
        self.receive = LineReader(stdin).receive
        self._writer = LineWriter(stdout)

    async def write(self, line: bytes) -> None:
        try:
            await self._writer.send(line)
        except OSError:
            self.leave()


async def wait_for_hangup(fd: int, *, reading: bool) -> None:
    """Notice that the other end of `fd` has closed, even while we are not using it."""
    if sys.platform == "linux":
        with select.epoll() as hangups, suppress(PermissionError):  # A file has no other end.
            hangups.register(fd, select.EPOLLRDHUP if reading else 0)
            await trio.lowlevel.wait_readable(hangups.fileno())
            return
    await trio.sleep_forever()
