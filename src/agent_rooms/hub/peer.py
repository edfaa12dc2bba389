"""A peer is the hub's side of one connection, through which a subscriber gets its messages.

There is no queue. A peer that keeps up is written to directly. For a slow one, the hub keeps only
its cursors and one unsent batch, and sends the rest from the files as the peer reads.
"""

import socket
from collections.abc import Iterable, Iterator, Mapping
from heapq import merge
from itertools import islice, takewhile

import trio

from agent_rooms.common import frames
from agent_rooms.common.convert import dump
from agent_rooms.common.streams import LineReader, LineWriter
from agent_rooms.common.times import END_OF_TIME
from agent_rooms.hub.heartbeat import Heartbeat
from agent_rooms.hub.protocol import Subscription
from agent_rooms.messages.message import Message
from agent_rooms.store.base import Base
from agent_rooms.store.room import RoomLog

# Limits on one catch-up batch, because reading it blocks the hub's event loop.
_BATCH_MESSAGES = 50
_BATCH_ROOMS = 50
_BATCH_BYTES = 64 * 1024

CHANGED = frames.encode({"event": "changed"})


class Peer:
    def __init__(
        self,
        base: Base,
        heartbeat: Heartbeat,
        connection: socket.socket,
        synced_up_to: Mapping[str, int],
    ) -> None:
        self._synced_up_to = synced_up_to
        self._base = base
        self._heartbeat = heartbeat
        self._connection = connection
        self.reader = LineReader(connection.fileno())
        self.writer = LineWriter(connection.fileno())
        self.scope = trio.CancelScope()
        self.subscription: Subscription | None = None
        # The client has finished writing, but may still be reading.
        self.half_closed = False
        # The agent whose key has been checked on this connection.
        self.verified_agent: str | None = None
        # The rooms whose files may hold messages that this peer has not been sent.
        self._behind: set[str] = set()
        # A `changed` event must go out with the next batch.
        self._change_pending = False
        self._work = trio.Event()
        self._caught_up = trio.Event()
        self._caught_up.set()

    def follows(self, room: str) -> bool:
        return self.subscription is not None and self.subscription.covers(room)

    def subscribe(self, subscription: Subscription | None, behind: Iterable[str] = ()) -> None:
        """Replace the subscription, and start catching up on the rooms in `behind`."""
        self.subscription = subscription
        self._behind = set(filter(self.follows, behind))
        if self._behind:
            self._wake_feeder()

    def offer(self, message: Message, line: bytes) -> None:
        """Send a room's newest message now, or from the files later if the peer is behind."""
        if self._behind or self.writer.blocked:
            self.fall_behind(message.room)
        elif self.subscription and self.subscription.advance(message):
            self._write(line)

    def fall_behind(self, room: str) -> None:
        self._behind.add(room)
        self._wake_feeder()

    def feed_now(self) -> None:
        """Send one batch without waiting for `keep_feeding`, unless the socket is full."""
        if not self.writer.blocked:
            try:
                self._write(self._next_batch())
            except OSError:  # The cursors are past what it received, so it must resubscribe.
                self.scope.cancel()

    def announce_change(self) -> None:
        if self._behind or self.writer.blocked:
            self._change_pending = True
            self._wake_feeder()
        else:
            self._write(CHANGED)

    async def wait_caught_up(self) -> None:
        await self._caught_up.wait()

    def is_gone(self) -> bool:
        """Return True if a half-closed peer has closed fully. Only an empty write detects that."""
        if self.half_closed:
            try:
                self._connection.send(b"")
            except BlockingIOError:
                return False
            except OSError:
                return True
        return False

    async def keep_feeding(self) -> None:
        """Send batches from the files whenever the peer is behind, as fast as it reads them."""
        while True:
            await self._work.wait()
            while self._behind or self._change_pending or self.writer.blocked:
                await self.writer.flush()
                self.writer.write(self._next_batch())
                await trio.lowlevel.checkpoint()
            self._work = trio.Event()
            self._caught_up.set()

    def _next_batch(self) -> bytes:
        """Read the oldest messages that the peer lacks, and move its cursors past them."""
        self._heartbeat.beat()
        subscription = self.subscription or Subscription()
        batch = bytearray(CHANGED if self._change_pending else b"")
        self._change_pending = False
        rooms = list(islice(self._behind, _BATCH_ROOMS))
        unsent = (self._synced_after(room, subscription.cursor(room)) for room in rooms)
        for count, message in enumerate(merge(*unsent, key=lambda message: message.at), 1):
            if subscription.advance(message):
                batch += frames.encode(dump(message))
            if count == _BATCH_MESSAGES or len(batch) >= _BATCH_BYTES:
                break
        else:  # The batch had space for everything, so these rooms are caught up.
            self._behind.difference_update(rooms)
        return bytes(batch)

    def _synced_after(self, room: str, cursor: int) -> Iterator[Message]:
        """Leave out the messages of an unfinished commit. The hub offers those afterwards."""
        until = self._synced_up_to.get(room, END_OF_TIME)
        later = RoomLog(self._base, room).after(cursor)
        return takewhile(lambda message: message.at <= until, later)

    def _write(self, line: bytes) -> None:
        try:
            self.writer.write(line)
        except OSError:
            self.scope.cancel()
        if self.writer.blocked:
            self._wake_feeder()

    def _wake_feeder(self) -> None:
        if self._caught_up.is_set():
            self._caught_up = trio.Event()
        self._work.set()
