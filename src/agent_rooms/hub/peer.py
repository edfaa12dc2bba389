"""The hub's side of one connection.

There is no queue. A peer that keeps up is written to directly. One that does not has only its
cursors and one unsent batch, and is fed from the files whenever it reads.
"""

import socket
from collections.abc import Iterable
from heapq import merge
from itertools import islice

import trio

from agent_rooms.core.convert import dump
from agent_rooms.core.messages.message import Message
from agent_rooms.core.wire import frames
from agent_rooms.core.wire.subscription import Subscription
from agent_rooms.hub.heartbeat import Heartbeat
from agent_rooms.store.base import Base
from agent_rooms.store.room import RoomLog
from agent_rooms.streams import LineReader, LineWriter

# One turn of catching up, during which the hub does nothing else.
_BATCH_MESSAGES = 50
_BATCH_ROOMS = 50
_BATCH_BYTES = 64 * 1024

CHANGED = frames.encode({"event": "changed"})


class Peer:
    def __init__(self, base: Base, heartbeat: Heartbeat, connection: socket.socket) -> None:
        self._base = base
        self._heartbeat = heartbeat
        self._connection = connection
        self.reader = LineReader(connection.fileno())
        self.writer = LineWriter(connection.fileno())
        self.scope = trio.CancelScope()
        self.subscription: Subscription | None = None
        self.half_closed = False
        # The agent whose key this connection has shown.
        self.proven: str | None = None
        self._behind: set[str] = set()
        self._changed = False
        self._work = trio.Event()
        self._caught_up = trio.Event()
        self._caught_up.set()

    def follows(self, room: str) -> bool:
        return self.subscription is not None and self.subscription.covers(room)

    def subscribe(self, subscription: Subscription | None, behind: Iterable[str] = ()) -> None:
        self.subscription = subscription
        self._behind = set(filter(self.follows, behind))
        if self._behind:
            self._wake()

    def offer(self, message: Message, line: bytes) -> None:
        """Hand over the newest message of a room that this peer follows."""
        if self._behind or self.writer.blocked:
            self.fall_behind(message.room)
        elif self.subscription and self.subscription.advance(message):
            self._write(line)

    def fall_behind(self, room: str) -> None:
        self._behind.add(room)
        self._wake()

    def feed_now(self) -> None:
        """Send what the peer lacks without waiting for its turn, as far as it will take it."""
        if not self.writer.blocked:
            try:
                self._write(self._next_batch())
            except OSError:  # Its cursors have moved past what it got, so it must subscribe anew.
                self.scope.cancel()

    def announce_change(self) -> None:
        if self._behind or self.writer.blocked:
            self._changed = True
            self._wake()
        else:
            self._write(CHANGED)

    async def wait_caught_up(self) -> None:
        await self._caught_up.wait()

    def is_gone(self) -> bool:
        """Whether a half-closed peer has since closed fully, of which no event tells."""
        if self.half_closed:
            try:
                self._connection.send(b"")
            except BlockingIOError:
                return False
            except OSError:
                return True
        return False

    async def keep_feeding(self) -> None:
        while True:
            await self._work.wait()
            while self._behind or self._changed or self.writer.blocked:
                await self.writer.flush()
                self.writer.write(self._next_batch())
                await trio.lowlevel.checkpoint()
            self._work = trio.Event()
            self._caught_up.set()

    def _next_batch(self) -> bytes:
        self._heartbeat.beat()
        subscription = self.subscription or Subscription()
        batch = bytearray(CHANGED if self._changed else b"")
        self._changed = False
        rooms = list(islice(self._behind, _BATCH_ROOMS))
        unsent = (RoomLog(self._base, room).after(subscription.cursor(room)) for room in rooms)
        for count, message in enumerate(merge(*unsent, key=lambda message: message.at), 1):
            if subscription.advance(message):
                batch += frames.encode(dump(message))
            if count == _BATCH_MESSAGES or len(batch) >= _BATCH_BYTES:
                break
        else:
            self._behind.difference_update(rooms)
        return bytes(batch)

    def _write(self, line: bytes) -> None:
        try:
            self.writer.write(line)
        except OSError:
            self.scope.cancel()
        if self.writer.blocked:
            self._wake()

    def _wake(self) -> None:
        if self._caught_up.is_set():
            self._caught_up = trio.Event()
        self._work.set()
