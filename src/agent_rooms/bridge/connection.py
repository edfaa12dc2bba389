"""A `Connection` is the library's client, mended where the bridge needs more of it.

This is the only module that touches the library's private parts. They are the reason why
`pyproject.toml` allows one minor version of it.

A call has a few seconds for its answer. On a slow network one large record can take far longer,
and everything else queues behind it. So the seconds do not count while a record is on its way.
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

# The slowest network that we allow for, in bytes a second.
SLOWEST = 4000
# A record that has begun to arrive counts as stuck after this many seconds without another byte.
_STUCK_AFTER = 5
# A waiting call looks this often, in seconds, at what the connection is doing.
_LOOK_EVERY = 0.25
# A request that is safe to repeat is sent again after this many seconds of idle waiting.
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
        """Mend a record's subject and drop its headers before the library parses them.

        A bad subject or bad headers in a stored record would otherwise end the library's read loop.
        """
        subject = subject.decode(errors="replace").encode()
        await super()._process_msg(sid, subject, reply, data, b"" if reply else headers)

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        """Take the size limit and the nodes from every greeting of the server.

        An account's own limit comes in a second greeting, from which the library does not take it.
        """
        await super()._process_info(info, initial_connection)
        self._max_payload = info.get("max_payload", self._max_payload)
        self.announced = info.get("connect_urls") or self.announced

    @contextmanager
    def uploading(self, size: int) -> Iterator[None]:
        """Allow time for `size` bytes to reach the server, until the block ends.

        The time has to be estimated, since buffers along the way hide how far the bytes have got.
        """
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
        """Say whether a record is on its way, in either direction."""
        is_sending = monotonic() < max(self._uploads, default=0)
        is_receiving = bool(self._ps.buf) and monotonic() - self._last_heard < _STUCK_AFTER
        return is_sending or is_receiving

    async def call(
        self, request: Callable[[], Awaitable[T]], seconds: float, *, repeat: bool = False
    ) -> T:
        """Return a request's answer, or raise `NoAnswer` after `seconds` of idle waiting.

        A cluster that is electing a leader drops requests in silence. With `repeat`, the request is
        sent again and again, and the first answer counts, so we go on as soon as the cluster does.
        """
        tries, idle = [asyncio.ensure_future(request())], 0.0
        try:
            while idle < seconds:
                if repeat and idle >= len(tries) * _REPEAT_EVERY:
                    tries.append(asyncio.ensure_future(request()))
                await asyncio.wait(tries, timeout=_LOOK_EVERY, return_when=asyncio.FIRST_COMPLETED)
                if answered := next((each for each in tries if each.done()), None):
                    return answered.result()
                if self.is_closed:
                    raise self.last_error or errors.ConnectionClosedError()
                if not self._is_busy():
                    idle += _LOOK_EVERY
            raise NoAnswer(seconds)
        finally:
            for each in tries:
                each.cancel()
                # Asyncio logs a failure that nobody has looked at.
                each.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
