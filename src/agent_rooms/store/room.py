"""Reading one room's folder.

Besides `<seq>.json`, and the Node program's `<epoch ms>-<hex>.json`, it may hold:

- `.removed-<seq>-<at>`, which keeps the room's head when its messages are cleared or pruned;
- `.bound`, in a large room: a `seq` that the room has not reached. Looking down from it finds
  the head without listing the folder, and unlike looking up it cannot be misled by a hole.

The folder of an empty room may be pruned. Its marker is then in `rooms/.pruned/<room>/`.

Any slot may be missing or damaged. Neighbouring slots are read by number, and the folder is
listed only where they run out, so the cost of a read follows what it returns.
"""

import os
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from pathlib import Path

from attrs import Factory, define, evolve, frozen

from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.message import Message
from agent_rooms.store.base import Base, names_in, read_value, report_damage

# Below this size, listing a room takes under a millisecond and it needs no bound.
LARGE = 1024
# How far above the head a bound is set, and so how far down a reader looks.
BOUND_STEP = 64

_FILE = re.compile(r"(\d{10})\.json|(\d{13})-[0-9a-f]{6}\.json|\.removed-(\d+)-(\d{1,17})", re.A)


@frozen(order=True)
class Head:
    """The highest slot that a room has used, and its newest `at`."""

    seq: int = 0
    at: int = 0


@define
class Listing:
    slots: Sequence[int] = ()
    legacy: list[str] = Factory(list)
    removed: list[Head] = Factory(list)


def is_message_file(name: str) -> bool:
    return not name.startswith(".") and _FILE.fullmatch(name) is not None


def slot_name(seq: int) -> str:
    return f"{seq:010}.json"


class RoomLog:
    def __init__(self, base: Base, room: str) -> None:
        self.base = base
        self.room = room
        # Plain strings: on the way of a message, `Path` costs more than the system calls do.
        self._prefix = f"{base.rooms}/{room}/"

    @property
    def path(self) -> Path:
        return Path(self._prefix)

    @property
    def remains(self) -> Path:
        return self.base.rooms / ".pruned" / self.room

    def exists(self) -> bool:
        return os.access(self._prefix, os.F_OK)

    def slot(self, seq: int) -> str:
        return self._prefix + slot_name(seq)

    def has(self, seq: int) -> bool:
        return os.access(self.slot(seq), os.F_OK, follow_symlinks=False)

    def load(self, name: str) -> Message | None:
        """The message in a file; None if there is no file; a refusal if it is damaged."""
        message = read_value(Message, self._prefix + name)
        if message is None:
            return None
        message.check_times()
        if "-" in name:
            stem = name.removesuffix(".json")
            return evolve(message, room=self.room, seq=None, at=int(name[:13]) * 1000, id=stem)
        if not message.at or not message.id:
            raise Refusal("at or id is missing")
        if (message.room, message.seq) != (self.room, int(name[:10])):
            return evolve(message, room=self.room, seq=int(name[:10]))
        return message

    def read_file(self, name: str) -> Message | None:
        try:
            return self.load(name)
        except Refusal as damage:
            report_damage(self._prefix + name, str(damage))
            return None

    def read(self, seq: int) -> Message | None:
        return self.read_file(slot_name(seq)) if 0 < seq < 10**10 else None

    def listing(self) -> Listing:
        listing = Listing()
        slots = array("q")
        for found in filter(None, map(_FILE.fullmatch, self._names())):
            if found[1]:
                slots.append(int(found[1]))
            elif found[2]:
                listing.legacy.append(found[0])
            else:
                listing.removed.append(Head(int(found[3]), int(found[4])))
        if not slots and not listing.removed:
            markers = filter(None, map(_FILE.fullmatch, names_in(self.remains)))
            listing.removed = [Head(int(found[3]), int(found[4])) for found in markers if found[3]]
        if slots and max(slots) - min(slots) + 1 == len(slots):
            listing.slots = range(min(slots), max(slots) + 1)
        else:
            listing.slots = sorted(slots)
        listing.legacy.sort()
        return listing

    def _names(self) -> Iterator[str]:
        try:
            with os.scandir(self._prefix) as entries:
                yield from (entry.name for entry in entries)
        except (FileNotFoundError, NotADirectoryError):
            return
        except PermissionError as error:
            report_damage(self._prefix, error.strerror)

    def bound(self) -> int:
        try:
            with open(self._prefix + ".bound", "rb", buffering=0) as file:
                return int(file.read(20))
        except (OSError, ValueError):
            return 0

    def set_bound(self, bound: int) -> None:
        self.base.replace(self.path / ".bound", b"%d\n" % bound)

    def head(self) -> Head:
        bound = self.bound()
        if bound and not self.has(bound):
            top = next((s for s in range(bound - 1, bound - BOUND_STEP - 1, -1) if self.has(s)), 0)
            if newest := self.read(top):
                return Head(top, newest.at)
        listing = self.listing()
        removed = max(listing.removed, default=Head())
        newest = next(filter(None, map(self.read, reversed(listing.slots))), None)
        return Head(
            max(removed.seq, listing.slots[-1] if listing.slots else 0),
            max(removed.at, newest.at if newest else 0),
        )

    def down_from(self, seq: int) -> Iterator[Message]:
        """The messages in slot `seq` and below, newest first."""
        while seq > 0:
            if message := self.read(seq):
                yield message
            elif not self.has(seq):
                slots = self.listing().slots
                yield from filter(None, map(self.read, reversed(slots[: bisect_left(slots, seq)])))
                return
            seq -= 1

    def newest_first(self) -> Iterator[Message]:
        """The whole history backwards, ending with the Node program's messages."""
        yield from self.down_from(self.head().seq)
        yield from filter(None, map(self.read_file, reversed(self.listing().legacy)))

    def oldest_first(self) -> Iterator[Message]:
        listing = self.listing()
        yield from filter(None, map(self.read_file, listing.legacy))
        yield from filter(None, map(self.read, listing.slots))

    def after(self, cursor: int) -> Iterator[Message]:
        """The messages whose `at` is past `cursor`, oldest first, up to the head as it is now."""
        head = self.head()
        if head.at > cursor:
            start = self.last_slot_until(cursor, head.seq) + 1
            yield from (m for m in self.between(start, head.seq) if m.at > cursor)

    def between(self, first: int, last: int) -> Iterator[Message]:
        for seq in range(first, last + 1):
            if message := self.read(seq):
                yield message
            elif not self.has(seq):
                slots = self.listing().slots
                rest = slots[bisect_right(slots, seq) : bisect_right(slots, last)]
                yield from filter(None, map(self.read, rest))
                return

    def last_slot_until(self, cursor: int, head: int) -> int:
        """A slot with nothing past `cursor` at or below it: the highest, but for holes."""

        def is_until(seq: int) -> bool:
            message = self.read(seq)
            return message is not None and message.at <= cursor

        low, high, step = head - 1, head, 1
        while low > 0 and not is_until(low):
            low, high, step = max(0, low - step), low, 2 * step
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if is_until(middle) else (low, middle)
        return low
