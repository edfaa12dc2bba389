"""Rooms that exist only in memory, for looks that need no disk."""

from collections import defaultdict

from agent_rooms.delivery.waking import NO_NEWS
from tests.support import message


class MemoryFiles:
    def __init__(self):
        self.rooms = defaultdict(list)
        self.paused = set()
        self.reads = 0

    def add(self, room, **fields):
        """Each room has its own clock: y's is far ahead."""
        seq = len(self.rooms[room]) + 1
        added = message(room=room, seq=seq, at=10 * seq + 10**6 * (room == "y"), **fields)
        self.rooms[room].append(added)
        return added

    def head(self, room):
        return self.rooms[room][-1].at if self.rooms[room] else 0

    def is_paused(self, room):
        return room in self.paused

    def _matching(self, within, wanted):
        inside = (m for m in self.rooms[within.room] if within.after < m.at <= within.until)
        return list(filter(wanted.matches, inside))

    def select(self, within, wanted, newest_first):
        for found in self._matching(within, wanted)[:: -1 if newest_first else 1]:
            self.reads += 1
            yield found

    def count(self, within, wanted):
        return len(self._matching(within, wanted))

    def news(self, message, record, until, books):
        return NO_NEWS
