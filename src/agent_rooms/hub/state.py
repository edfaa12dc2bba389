"""The `Hub` holds one hub's ledgers and peers, and carries each message from one to the other.

`Hub.publish` has the room's ledger write the file (`ledger.py`), and then tells the subscribers.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import trio

from agent_rooms.core.convert import dump
from agent_rooms.core.messages.message import Draft, Message
from agent_rooms.core.times import DAY
from agent_rooms.core.wire import frames
from agent_rooms.core.wire.subscription import Subscription
from agent_rooms.hub.heartbeat import Heartbeat, path_of
from agent_rooms.hub.ledger import Ledger
from agent_rooms.hub.peer import Peer
from agent_rooms.hub.seat import Seat
from agent_rooms.store.base import Base, now
from agent_rooms.store.room import RoomLog

T = TypeVar("T")

# Making a ledger again costs only one read of its room's head, so the oldest is simply dropped.
MAX_LEDGERS = 256
# A time from a client may be this far ahead, which allows for a clock that was stepped back.
MAX_CLOCK_LEAD = DAY
# A search for a draft's id through more messages than this is done in a thread.
_SHORT_SEARCH = 200


class Hub:
    def __init__(self, base: Base, seat: Seat) -> None:
        self.base = base
        self.seat = seat
        self.heartbeat = Heartbeat(path_of(base, seat.identity))
        self.started = now()
        self.peers: list[Peer] = []
        self._ledgers: dict[str, Ledger] = {}
        # For each peer whose rooms are being scanned, those that were written to meanwhile.
        self._subscribing: dict[Peer, set[str]] = {}

    async def scan(self, read: Callable[[], T]) -> T:
        """Do work that grows with the folder in a thread, so that commits go on meanwhile."""
        with self.heartbeat.kept_up():
            return await trio.to_thread.run_sync(read, abandon_on_cancel=True)

    async def publish(self, draft: Draft) -> Message:
        """Store a message and write it to its subscribers. The caller acknowledges it last."""
        ledger = self._ledger(draft.room)
        # A draft that is sent again may be stored already. If the search for it is long, a thread
        # does the older part, and the commit searches only what is left.
        searched = draft.since
        while ledger.at > searched and self._is_far_back(ledger, searched):
            until = ledger.at
            if stored := await self.scan(partial(ledger.find, draft.id, searched)):
                return stored
            ledger, searched = self._ledger(draft.room), until
        for missed in self._subscribing.values():
            missed.add(draft.room)
        try:
            message, is_only_news = ledger.commit(draft, searched)
        except OSError:
            # Before it failed, the commit may have found messages that subscribers still lack.
            self._send_from_files(draft.room)
            raise
        if is_only_news:
            line = frames.encode(dump(message))
            for peer in self.peers:
                if peer.follows(draft.room):
                    peer.offer(message, line)
        else:
            self._send_from_files(draft.room)
            for peer in self.peers:
                peer.feed_now()
        return message

    async def subscribe(self, peer: Peer, subscription: Subscription) -> None:
        """Give a peer a new subscription, and have it catch up on the rooms where it is behind."""
        peer.subscribe(None)
        behind = self._subscribing[peer] = set()
        try:
            if subscription.rooms or subscription.others != "none":
                behind.update(await self.scan(partial(self._rooms_ahead, subscription)))
        finally:
            del self._subscribing[peer]
        peer.subscribe(subscription, behind)
        for room, ledger in self._ledgers.items():
            _raise_to_cursor(ledger, subscription.cursor(room))

    def is_watched(self, room: str) -> bool:
        """Say whether a person is reading this room now."""
        return any(
            peer.subscription
            and peer.subscription.watching
            and peer.follows(room)
            and not peer.is_gone()
            for peer in self.peers
        )

    def _rooms_ahead(self, subscription: Subscription) -> list[str]:
        """List the subscribed rooms that hold messages past the subscription's cursor."""
        unlisted = self.base.room_names() if subscription.others != "none" else []
        rooms = filter(subscription.covers, {*subscription.rooms, *unlisted})
        # Making a ledger also restores a large room's bound, if a prune or a copy left it none.
        ledgers = (Ledger(RoomLog(self.base, room), self.seat.is_mine) for room in rooms)
        return [
            ledger.folder.room
            for ledger in ledgers
            if ledger.at > subscription.cursor(ledger.folder.room)
        ]

    def _ledger(self, room: str) -> Ledger:
        if room not in self._ledgers:
            if len(self._ledgers) >= MAX_LEDGERS:
                del self._ledgers[next(iter(self._ledgers))]
            ledger = self._ledgers[room] = Ledger(RoomLog(self.base, room), self.seat.is_mine)
            for peer in self.peers:
                if peer.subscription:
                    _raise_to_cursor(ledger, peer.subscription.cursor(room))
        return self._ledgers[room]

    def _send_from_files(self, room: str) -> None:
        """Have each of a room's subscribers catch up from the files."""
        for peer in self.peers:
            if peer.follows(room):
                peer.fall_behind(room)

    @staticmethod
    def _is_far_back(ledger: Ledger, at: int) -> bool:
        """Say whether more than `_SHORT_SEARCH` of the room's messages are newer than `at`."""
        landmark = ledger.folder.read(ledger.seq - _SHORT_SEARCH)
        return landmark is not None and landmark.at > at


def _raise_to_cursor(ledger: Ledger, cursor: int) -> None:
    """Make sure that the room's next message gets an `at` past a subscriber's cursor.

    After a reset, only the cursors remember how far `at` had got. A message with a lower `at` would
    never reach that subscriber.
    """
    if ledger.at < cursor < now() + MAX_CLOCK_LEAD:
        ledger.at = cursor
