"""Sends requests to the hub, and retries each until some hub answers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, nullcontext
from pathlib import Path

import trio

from agent_rooms.common.convert import Data, load
from agent_rooms.common.errors import UserError
from agent_rooms.common.locking import EagerLock
from agent_rooms.hub import protocol
from agent_rooms.hub.connection import Connection, Lost, Silent, UnusableHub
from agent_rooms.hub.election import Election
from agent_rooms.hub.heartbeat import DEADLINE
from agent_rooms.hub.watch import Watch
from agent_rooms.messages import history
from agent_rooms.messages.message import Draft, Message
from agent_rooms.rooms.room_files import LOCK_TIMEOUT, room_lock
from agent_rooms.store.base import Base

_MAX_ATTEMPTS = 50


class Backoff:
    """The deadline and the delay for a series of failed attempts.

    The deadline doubles after each timeout, so that a slow machine stops replacing healthy hubs.
    """

    def __init__(self) -> None:
        self.deadline = DEADLINE
        self.failures = 0

    async def after(self, failure: Exception) -> None:
        self.failures += 1
        if isinstance(failure, Silent):
            self.deadline *= 2
        elif self.failures > 4:
            # A contested election causes a few failures. More than 4 mean a fault, so slow down.
            await trio.sleep(min(2.0, 0.002 * 2 ** min(self.failures - 4, 10)))


class HubClient:
    def __init__(self, base: Base, election: Election) -> None:
        self.base = base
        self.election = election
        self._connection: Connection | None = None
        self._lock = EagerLock()

    async def request(self, request: Data) -> Data:
        """Return the reply, or raise the hub's error. Only one request is in flight at a time."""
        async with self._lock:
            backoff = Backoff()
            unusable = None
            while backoff.failures < _MAX_ATTEMPTS:
                connection = self._connection or await self.election.connect(replacing=unusable)
                self._connection = None
                try:
                    if not connection.is_greeted:
                        await connection.greet(backoff.deadline)
                    connection.post(request)
                    reply = await connection.receive(backoff.deadline)
                    self._connection = connection
                except Lost as failure:
                    unusable = connection if isinstance(failure, UnusableHub) else None
                    await backoff.after(failure)
                    continue
                finally:
                    # Close after a failure, or a late reply would be matched to the next request.
                    if self._connection is None:
                        connection.close()
                return protocol.accepted(reply)
        raise UserError(f"The hub keeps hanging up. See {self.base.log}.")

    async def send(self, draft: Draft) -> tuple[Message, bool]:
        """Store a draft. Return the message, and whether the user is watching its room."""
        request = protocol.request("send", draft)
        earlier = [seq for seq in (draft.reply_to, *draft.after) if seq]
        async with self._blocking_removal(draft.room, earlier) if earlier else nullcontext():
            stored = load(protocol.Stored, await self.request(request))
        return draft.stored(seq=stored.seq, at=stored.at, ts=stored.ts), stored.watched

    @asynccontextmanager
    async def _blocking_removal(self, room: str, earlier: list[int]) -> AsyncIterator[None]:
        """Block removals during a send, so that the messages which it refers to stay."""
        lock = room_lock(self.base, room)
        try:
            deadline = trio.current_time() + LOCK_TIMEOUT
            while lock and not lock.try_acquire(shared=True):
                if trio.current_time() > deadline:
                    raise UserError("The room is being pruned or cleared. Try again.")
                await trio.sleep(0.01)
            for seq in earlier:
                if not history.message(self.base, room, seq):
                    raise UserError(f"Message {seq} has just been removed from the room.")
            yield
        finally:
            if lock:
                lock.release()

    async def announce(self, agent: str | None = None) -> None:
        """Have every feed, or one agent's, call its `on_change`. Do this after writing a marker."""
        await self.request(protocol.request("announce", protocol.Announce(agent)))

    async def status(self) -> protocol.Status:
        return load(protocol.Status, await self.request(protocol.request("status")))

    async def folder_changed(self) -> None:
        """Wait for a change. Do not await between reading the folder and this, or one is missed."""
        await self.election.folder_changed()

    def rearm(self, record: Path | None = None) -> None:
        """Watch the folders that exist now, and add one agent's `record` file to the watch."""
        if record:
            self.election.watch.records.add(record)
        self.election.watch.arm()

    def unwatch(self, record: Path) -> None:
        """Stop watching an agent record, from the next time that the watch is armed."""
        self.election.watch.records.discard(record)

    def close(self) -> None:
        if self._connection:
            self._connection.close()


@asynccontextmanager
async def open_hub_client(base: Base, *, server: bool = False) -> AsyncIterator[HubClient]:
    """Open a hub client. While it is open, this process may become the hub.

    An MCP server passes `server`, so that it takes over before commands do.
    """
    failure = None
    with closing(Watch(base)) as watch:
        async with trio.open_nursery() as nursery:
            client = HubClient(base, Election(base, watch, nursery, server=server))
            await nursery.start(client.election.keep_watching)
            try:
                yield client
            except Exception as error:
                failure = error  # Raised below, so that the nursery does not wrap it in a group.
            finally:
                client.close()
                nursery.cancel_scope.cancel()
    if failure:
        raise failure
