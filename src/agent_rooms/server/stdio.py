"""This module reads and writes lines on stdin and stdout.

The SDK's own transport is not used. It reads in a thread, which is slow and cannot be cancelled,
and it puts no limit on the length of a line.
"""

import select
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import trio

from agent_rooms.common.streams import LineReader, LineWriter


class Stdio:
    """This is the connection to the host. A failed write calls `exit`, which ends the process."""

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
    """Return when the other end of `fd` has closed, even while we are not using it.

    This works only on Linux, and not for a plain file. Otherwise it never returns.
    """
    if sys.platform == "linux":
        with select.epoll() as hangups, suppress(PermissionError):  # A file has no other end.
            hangups.register(fd, select.EPOLLRDHUP if reading else 0)
            await trio.lowlevel.wait_readable(hangups.fileno())
            return
    await trio.sleep_forever()
