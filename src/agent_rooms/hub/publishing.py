"""The `Hub` stores each message through its room's `RoomWriter`, then sends it to subscribers.

Commits run in threads, one at a time in each room. Sends that arrive during one share the next.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import trio
from attrs import Factory, define

from agent_rooms.clock import now
from agent_rooms.common import frames
from agent_rooms.common.convert import dump
from agent_rooms.common.times import DAY
from agent_rooms.hub.heartbeat import Heartbeat, path_of
from agent_rooms.hub.hub_socket import HubSocket
from agent_rooms.hub.peer import Peer
from agent_rooms.hub.protocol import Subscription
from agent_rooms.hub.room_writer import MAX_BATCH, RoomWriter
from agent_rooms.messages.message import Draft, Message
from agent_rooms.store.base import Base
from agent_rooms.store.room import RoomLog
from agent_rooms.store.sync import is_in_memory

T = TypeVar("T")

# Recreating a room writer costs one read of the room's head, so the oldest is simply evicted.
MAX_WRITERS = 256
# A time from a client may be this far ahead, which allows for a clock that was stepped back.
MAX_CLOCK_LEAD = DAY
# A search for a draft's id through more messages than this is done in a thread.
_SHORT_SEARCH = 200
# Trio has 40 threads, and a slow disk must leave some of them for reads.
_ROOMS_AT_ONCE = 16


@define
class _Send:
    draft: Draft
    # The `at` up to which the room has been searched for the draft's id.
    searched: int
    result: Message | Exception | None = None
    done: trio.Event = Factory(trio.Event)


class Hub:
    def __init__(self, base: Base, our_socket: HubSocket, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self.base = base
        self.our_socket = our_socket
        self.heartbeat = Heartbeat(path_of(base, our_socket.identity))
        self.started = now()
        self.peers: list[Peer] = []
        self._writers: dict[str, RoomWriter] = {}
        # For each peer whose rooms are being scanned, those that were written to meanwhile.
        self._subscribing: dict[Peer, set[str]] = {}
        # For each room that is being committed to, the `at` past which messages are not yet synced.
        self.synced_up_to: dict[str, int] = {}
        self._waiting: dict[str, list[_Send]] = {}
        self._committing = trio.CapacityLimiter(_ROOMS_AT_ONCE)
        # On an in-memory file system, syncs and threads would only slow each send.
        self._is_in_memory = is_in_memory(base.path)

    async def scan(self, read: Callable[[], T]) -> T:
        """Run a read that grows with the folder in a thread, so that it does not block commits."""
        return await self._in_a_thread(read)

    async def _in_a_thread(self, work: Callable[[], T]) -> T:
        with self.heartbeat.beating():
            return await trio.to_thread.run_sync(work, abandon_on_cancel=True)

    async def publish(self, draft: Draft) -> Message:
        """Store a message and write it to its subscribers. The caller acknowledges it last."""
        writer = self._writer(draft.room)
        # A retried draft may be stored already. If the search for it is long, a thread does the
        # older part, and the commit searches only the rest.
        searched = draft.since
        while writer.at > searched and self._is_far_back(writer, searched):
            until = writer.at
            if stored := await self.scan(partial(writer.find, draft.id, searched)):
                await self._in_a_thread(partial(writer.sync_stored, [stored]))
                return stored
            writer, searched = self._writer(draft.room), until
        send = _Send(draft, searched)
        if self._is_in_memory:
            await self._commit(draft.room, [send])
        else:
            if draft.room not in self._waiting:
                self._nursery.start_soon(self._commit_queued, draft.room)
            self._waiting.setdefault(draft.room, []).append(send)
            await send.done.wait()
        if isinstance(send.result, Exception):
            raise send.result
        assert send.result is not None
        return send.result

    async def _commit_queued(self, room: str) -> None:
        while self._waiting[room]:
            async with self._committing:
                sends = self._waiting[room]
                self._waiting[room] = sends[MAX_BATCH:]
                await self._commit(room, sends[:MAX_BATCH])
        del self._waiting[room]

    async def _commit(self, room: str, sends: list[_Send]) -> None:
        results: list[Message | Exception]
        news = None
        try:
            writer = self._writer(room)
            self.synced_up_to[room] = writer.at
            commit = partial(writer.commit, [(send.draft, send.searched) for send in sends])
            stored, is_all_new = commit() if self._is_in_memory else await self._in_a_thread(commit)
            results = list(stored)
            news = stored if is_all_new else None
        except Exception as error:
            results = [error] * len(sends)
        self.synced_up_to.pop(room, None)
        # Even a commit that failed may have found messages that subscribers still lack.
        self._deliver(room, news)
        for send, result in zip(sends, results, strict=True):
            send.result = result
            send.done.set()

    def _deliver(self, room: str, news: list[Message] | None) -> None:
        """Send `news` to a room's subscribers. If it is None, they catch up from the files."""
        for missed in self._subscribing.values():
            missed.add(room)
        followers = [peer for peer in self.peers if peer.follows(room)]
        if news is None:
            for peer in followers:
                peer.fall_behind(room)
                peer.feed_now()
        for message in news or ():
            line = frames.encode(dump(message))
            for peer in followers:
                peer.offer(message, line)

    async def subscribe(self, peer: Peer, subscription: Subscription) -> None:
        peer.subscribe(None)
        behind = self._subscribing[peer] = set()
        try:
            if subscription.rooms or subscription.others != "none":
                behind.update(await self.scan(partial(self._rooms_ahead, subscription)))
        finally:
            del self._subscribing[peer]
        peer.subscribe(subscription, behind)
        for room, writer in self._writers.items():
            _raise_to_cursor(writer, subscription.cursor(room))

    def watched(self) -> tuple[str, ...]:
        """Return the rooms that the user is reading. "*" means all."""
        rooms: set[str] = set()
        for peer in self.peers:
            if (following := peer.subscription) and following.watching and not peer.is_gone():
                rooms.update(["*"] if following.others == "all" else following.rooms)
        return tuple(sorted(rooms))

    def _rooms_ahead(self, subscription: Subscription) -> list[str]:
        """List the subscribed rooms that hold messages past the subscription's cursor."""
        unlisted = self.base.room_names() if subscription.others != "none" else []
        rooms = filter(subscription.covers, {*subscription.rooms, *unlisted})
        # Creating a writer also restores a large room's `.bound`, if a prune or a copy lost it.
        writers = (RoomWriter(RoomLog(self.base, room), self.our_socket.is_mine) for room in rooms)
        return [
            writer.folder.room
            for writer in writers
            if writer.at > subscription.cursor(writer.folder.room)
        ]

    def _writer(self, room: str) -> RoomWriter:
        if room not in self._writers:
            if len(self._writers) >= MAX_WRITERS:
                del self._writers[next(iter(self._writers))]
            folder, syncs = RoomLog(self.base, room), not self._is_in_memory
            writer = self._writers[room] = RoomWriter(folder, self.our_socket.is_mine, syncs=syncs)
            for peer in self.peers:
                if peer.subscription:
                    _raise_to_cursor(writer, peer.subscription.cursor(room))
        return self._writers[room]

    @staticmethod
    def _is_far_back(writer: RoomWriter, at: int) -> bool:
        """Return True if more than `_SHORT_SEARCH` of the room's messages are newer than `at`."""
        landmark = writer.folder.read(writer.seq - _SHORT_SEARCH)
        return landmark is not None and landmark.at > at


def _raise_to_cursor(writer: RoomWriter, cursor: int) -> None:
    """Give the room's next message an `at` past a subscriber's cursor, or it is never delivered.

    This matters after a reset, when only the cursors record how far `at` had advanced.
    """
    if writer.floor < cursor < now() + MAX_CLOCK_LEAD:
        writer.floor = cursor
