"""The nats-py client, with the fixes that the bridge needs.

Only this module uses the library's private API, which is why `pyproject.toml` pins a minor version.

On a slow network, one large record can take far longer than a call's timeout, and everything else
queues behind it. So timeouts do not count the time in which a record is in transit.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, TypeVar

from nats import errors
from nats.aio.client import Client

from agent_rooms.bridge.loop import NoAnswer

T = TypeVar("T")

# The slowest supported network, in bytes a second.
SLOWEST = 4000
# A partly received record counts as stuck after this many seconds without a byte.
_STUCK_AFTER = 5
# Seconds between a waiting call's checks of the connection.
_POLL_EVERY = 0.25
# An idempotent request is sent again after this many seconds of idle waiting.
_REPEAT_EVERY = 1


class Connection(Client):
    def __init__(self) -> None:
        super().__init__()
        # The `HOST:PORT` of each node, as the cluster last announced them.
        self.announced: list[str] = []
        # For each large record that is being sent, the time by which it should have arrived.
        self._uploads: list[float] = []
        self._last_heard = 0.0
        parse = self._ps.parse

        async def note_and_parse(data: bytes = b"") -> None:
            self._last_heard = monotonic()
            await parse(data)

        self._ps.parse = note_and_parse  # type: ignore[method-assign]

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        """Fix a record's subject and drop its headers: bad ones end the library's read loop."""
        subject = subject.decode(errors="replace").encode()
        await super()._process_msg(sid, subject, reply, data, b"" if reply else headers)

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        """Read every INFO. The library ignores the second, which has an account's size limit."""
        await super()._process_info(info, initial_connection)
        self._max_payload = info.get("max_payload", self._max_payload)
        self.announced = info.get("connect_urls") or self.announced

    @contextmanager
    def uploading(self, size: int) -> Iterator[None]:
        """Allow time for `size` bytes to upload. It is an estimate: buffers hide the progress."""
        if size < SLOWEST:
            yield
            return
        due = max([monotonic(), *self._uploads]) + size / SLOWEST
        self._uploads.append(due)
        try:
            yield
        finally:
            self._uploads.remove(due)

    def _is_busy(self) -> bool:
        is_sending = monotonic() < max(self._uploads, default=0)
        is_receiving = bool(self._ps.buf) and monotonic() - self._last_heard < _STUCK_AFTER
        return is_sending or is_receiving

    async def call(
        self, request: Callable[[], Awaitable[T]], seconds: float, *, repeat: bool = False
    ) -> T:
        """Return a request's reply, or raise `NoAnswer` after `seconds` of idle waiting.

        A cluster silently drops requests while it elects a leader. With `repeat`, the request is
        resent every second, and the first reply wins.
        """
        tries, idle = [asyncio.ensure_future(request())], 0.0
        try:
            while idle < seconds:
                if repeat and idle >= len(tries) * _REPEAT_EVERY:
                    tries.append(asyncio.ensure_future(request()))
                await asyncio.wait(tries, timeout=_POLL_EVERY, return_when=asyncio.FIRST_COMPLETED)
                if answered := next((each for each in tries if each.done()), None):
                    return answered.result()
                if self.is_closed:
                    raise self.last_error or errors.ConnectionClosedError()
                if not self._is_busy():
                    idle += _POLL_EVERY
            raise NoAnswer(seconds)
        finally:
            for each in tries:
                each.cancel()
                # Retrieve the exception, or asyncio logs it.
                each.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
