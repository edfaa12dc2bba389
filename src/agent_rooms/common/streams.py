"""Reading and writing lines on a non-blocking socket, pipe or terminal."""

import os
from collections import deque

import trio

from agent_rooms.common.frames import Line, Splitter

_CHUNK = 1 << 16


class LineReader:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._splitter = Splitter()
        self._lines: deque[Line] = deque()
        self._ended = False
        # The most bytes that one read has returned. `hub/feed.py` takes a large read as a sign
        # of a backlog, and sets this back to 0.
        self.largest_read = 0

    async def receive(self) -> Line | None:
        """Return the next line, or None at the end. Cancelling this loses nothing."""
        waited = False
        while not self._lines and not self._ended:
            try:
                data = os.read(self._fd, _CHUNK)
            except BlockingIOError:
                await trio.lowlevel.wait_readable(self._fd)
                waited = True
                continue
            except ConnectionError:
                data = b""
            self._ended = not data
            self.largest_read = max(self.largest_read, len(data))
            self._lines += self._splitter.feed(data)
            if not self._lines:
                await trio.lowlevel.checkpoint()
        if not waited:  # Let other tasks run, even if the other end never pauses.
            await trio.lowlevel.checkpoint()
        return self._lines.popleft() if self._lines else None


class LineWriter:
    """Writes what the descriptor accepts at once, and buffers the rest for `flush`.

    Lines go out whole and in order even when a flush is cancelled.
    """

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._buffer = bytearray()
        self._flushing = trio.Lock()

    @property
    def blocked(self) -> bool:
        return bool(self._buffer)

    def write(self, data: bytes) -> None:
        self._buffer += data
        try:
            del self._buffer[: os.write(self._fd, self._buffer)]
        except BlockingIOError:
            return

    async def flush(self) -> None:
        if self._buffer:
            async with self._flushing:
                while self._buffer:
                    await trio.lowlevel.wait_writable(self._fd)
                    self.write(b"")

    async def send(self, data: bytes) -> None:
        self.write(data)
        await self.flush()
