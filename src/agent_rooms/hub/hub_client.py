"""The hub client sends requests to the hub, and sends each again until some hub answers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, nullcontext
from pathlib import Path

import trio

from agent_rooms.common.convert import Data, load
from agent_rooms.common.errors import UserError
from agent_rooms.common.locking import EagerLock
from agent_rooms.hub import protocol
from agent_rooms.hub.connection import Connection, Lost, Silent, Unfit
from agent_rooms.hub.election import Election
from agent_rooms.hub.heartbeat import DEADLINE
from agent_rooms.hub.watch import Watch
from agent_rooms.messages import history
from agent_rooms.messages.message import Draft, Message
from agent_rooms.rooms.room_files import LOCK_PATIENCE, room_lock
from agent_rooms.store.base import Base

_MAX_ATTEMPTS = 50


class Backoff:
    """A backoff holds the deadline and the pauses for one run of failed attempts.

    The deadline doubles each time that deposing a hub does not help, so that a slow machine ends up
    with a hub that is given enough time.
    """

    def __init__(self) -> None:
        self.deadline = DEADLINE
        self.failures = 0

    async def after(self, failure: Exception) -> None:
        """Count a failure, and lengthen the deadline or pause before the next attempt."""
        self.failures += 1
        if isinstance(failure, Silent):
            self.deadline *= 2
        elif self.failures > 4:
            # A contested election causes a few failures. More mean a fault, so we slow down.
            await trio.sleep(min(2.0, 0.002 * 2 ** min(self.failures - 4, 10)))


class HubClient:
    def __init__(self, base: Base, election: Election) -> None:
        self.base = base
        self.election = election
        self._connection: Connection | None = None
        self._turn = EagerLock()

    async def request(self, request: Data) -> Data:
        """Send a request, and return the hub's reply or raise its refusal.

        One request is in flight at a time. If the hub is lost, the request goes unchanged to the
        next.
        """
        async with self._turn:
            backoff = Backoff()
            unfit = None
            while backoff.failures < _MAX_ATTEMPTS:
                connection = self._connection or await self.election.connect(replacing=unfit)
                self._connection = None
                try:
                    if not connection.is_greeted:
                        await connection.greet(backoff.deadline)
                    connection.post(request)
                    reply = await connection.receive(backoff.deadline)
                    self._connection = connection
                except Lost as failure:
                    unfit = connection if isinstance(failure, Unfit) else None
                    await backoff.after(failure)
                    continue
                finally:
                    # If no reply came, a late one must not pass for the next request's reply.
                    if self._connection is None:
                        connection.close()
                return protocol.accepted(reply)
        raise UserError(f"The hub keeps hanging up. See {self.base.log}.")

    async def send(self, draft: Draft) -> tuple[Message, bool]:
        """Have the hub store a draft, which it does in `hub/room_writer.py`.

        Returns the message as stored, and whether a person is watching its room.
        """
        request = protocol.request("send", draft)
        earlier = [seq for seq in (draft.reply_to, draft.extra.get("after")) if type(seq) is int]
        async with self._keeping(draft.room, earlier) if earlier else nullcontext():
            stored = load(protocol.Stored, await self.request(request))
        return draft.stored(seq=stored.seq, at=stored.at, ts=stored.ts), stored.watched

    @asynccontextmanager
    async def _keeping(self, room: str, earlier: list[int]) -> AsyncIterator[None]:
        """Keep a removal from taking what a draft replies to or is queued after, as it is sent."""
        lock = room_lock(self.base, room)
        try:
            deadline = trio.current_time() + LOCK_PATIENCE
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
        """Wait until the folder may have changed.

        Read the folder just before calling this, with no await in between, or a change can be
        missed.
        """
        await self.election.folder_changed()

    def rearm(self, record: Path | None = None) -> None:
        """Watch the folders that are there now, and from now on the `badge` of an agent of ours."""
        if record:
            self.election.watch.badges.add(record)
        self.election.watch.arm()

    def unwatch(self, record: Path) -> None:
        """Leave a badge out of the watch from the next time that it is armed."""
        self.election.watch.badges.discard(record)

    def close(self) -> None:
        if self._connection:
            self._connection.close()


@asynccontextmanager
async def open_hub_client(base: Base, *, server: bool = False) -> AsyncIterator[HubClient]:
    """Open a hub client. While it is open, this process may become the hub.

    An MCP server passes `server`, which lets it stand for election before commands do.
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
