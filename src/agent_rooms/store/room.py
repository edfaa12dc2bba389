"""Reading the messages in one room's folder. `hub/room_writer.py` writes them.

Each message is a file named `<seq>.json`, which is called its slot. The folder may also hold:

- `<epoch ms>-<hex>.json`, a legacy message (see `old_formats.py`), which has no `seq`;
- `.removed-<seq>-<at>`, which records the room's head when its messages are cleared or pruned;
- `.bound`, in a large room: a `seq` that the room has not reached. Searching down from it finds the
  head without listing the folder, and unlike searching up it cannot be misled by a gap.

The folder of an empty room may be pruned. Its marker is then in `rooms/.pruned/<room>/`.

Any slot may be missing or damaged. Slots are read by number, and the folder is listed only at a
gap, so the cost of a read is proportional to what it returns.
"""

import os
import re
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Generic, TypeVar

from attrs import Factory, define, evolve, frozen

from agent_rooms.common.errors import UserError
from agent_rooms.common.times import END_OF_TIME
from agent_rooms.messages.message import Message
from agent_rooms.store import old_formats
from agent_rooms.store.base import TICK, Base, log_damage, names_in, read_cached, read_value

# Below this size, listing a room takes under a millisecond and it needs no bound.
LARGE = 1024
# How far above the head a bound is set, and so how far down a reader looks.
BOUND_STEP = 64
# Longer scans bypass the cache, since they would evict the messages that are reread.
_LONG_SCAN = 256

T = TypeVar("T")

_FILE = re.compile(
    r"(?P<slot>\d{10})\.json"
    rf"|(?P<legacy>{old_formats.NODE_MESSAGE})"
    r"|\.removed-(?P<seq>\d+)-(?P<at>\d{1,17})",
    re.ASCII,
)
_NOT_A_SLOT = re.compile(r"/(?![0-9]{10}\.json/)([^/]+)")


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


def _marked_head(marker: re.Match[str]) -> Head:
    return Head(int(marker["seq"]), int(marker["at"]))


def _parse(path: str) -> Message | None:
    message = read_value(Message, path)
    if message:
        message.check_times()
    return message


class RoomCache(Generic[T]):
    """A cache of one value per room, valid until a file is added to the room or removed."""

    def __init__(self) -> None:
        self._answers: dict[str, tuple[int, object, T]] = {}

    def has(self, log: "RoomLog") -> bool:
        return log.prefix in self._answers

    def get(self, log: "RoomLog", compute: Callable[[], T], given: object = None) -> T:
        """Return the cached value if the room and `given` are unchanged, or else recompute it."""
        stamp, known = log.stamp(), self._answers.get(log.prefix)
        if known and known[:2] == (stamp, given) and not log.ever_damaged():
            return known[2]
        self.put(log, stamp, answer := compute(), given)
        return answer

    def put(self, log: "RoomLog", stamp: int | None, answer: T, given: object = None) -> None:
        # Repairing a file does not change its folder's stamp.
        if stamp and not log.ever_damaged():
            self._answers[log.prefix] = stamp, given, answer
        else:
            self._answers.pop(log.prefix, None)


class RoomLog:
    def __init__(self, base: Base, room: str, folder: Path | None = None) -> None:
        """`folder` is for messages that have been moved to the archive."""
        self.base = base
        self.room = room
        # Paths are plain strings here, since in a send `Path` costs more than the system calls do.
        self.prefix = f"{folder}/" if folder else f"{base.rooms}/{room}/"

    @property
    def path(self) -> Path:
        return Path(self.prefix)

    @property
    def pruned_folder(self) -> Path:
        """Return the folder that keeps this room's marker once its own folder is pruned."""
        return self.base.rooms / ".pruned" / self.room

    def exists(self) -> bool:
        return os.access(self.prefix, os.F_OK)

    def stamp(self) -> int | None:
        """Return a number that changes whenever a file is added or removed.

        Return None within `TICK` of a change, since a further change could get the same timestamp.
        """
        try:
            changed = os.stat(self.prefix).st_ctime_ns // 1000
        except OSError:
            return 0
        return None if abs(time.time_ns() // 1000 - changed) < TICK else changed

    def invalidate_caches(self) -> None:
        """Change the stamp, so that every process works out its answers again."""
        with suppress(OSError):
            os.utime(self.prefix)

    def note_a_removal(self) -> None:
        """Tell the processes that would take new messages for the only change (`database.py`)."""
        with suppress(OSError):
            os.utime(self.prefix + ".bound", ns=(time.time_ns(),) * 2)
        self.invalidate_caches()

    def bound_changed_at(self) -> int:
        try:
            return os.stat(self.prefix + ".bound").st_mtime_ns
        except OSError:
            return 0

    def slot(self, seq: int) -> str:
        return self.prefix + slot_name(seq)

    def has(self, seq: int) -> bool:
        return os.access(self.slot(seq), os.F_OK, follow_symlinks=False)

    def load(self, name: str, *, remember: bool = True) -> Message | None:
        """Return None if the file is missing, and raise `UserError` if it is damaged.

        If the content and the path disagree about the room or the `seq`, the path wins.
        """
        path = self.prefix + name
        message = read_cached(path, _parse, is_rewritten=False) if remember else _parse(path)
        if message is None:
            return None
        if "-" in name:  # Only legacy file names have a hyphen.
            return old_formats.node_message(message, self.room, name)
        if not message.at or not message.id:
            raise UserError("at or id is missing")
        if (message.room, message.seq) != (self.room, int(name[:10])):
            return evolve(message, room=self.room, seq=int(name[:10]))
        return message

    def read_file(self, name: str, *, remember: bool = True) -> Message | None:
        """Like `load`, but a damaged file is reported and treated as missing."""
        try:
            return self.load(name, remember=remember)
        except UserError as damage:
            self.base.report_damage(self.prefix + name, str(damage))
            return None

    def read(self, seq: int, *, remember: bool = True) -> Message | None:
        return self.read_file(slot_name(seq), remember=remember) if 0 < seq < 10**10 else None

    def ever_damaged(self) -> list[int]:
        """List the slots that were reported as damaged. They may have been repaired since."""
        markers = f"{self.base.damaged}/rooms/{self.room}"
        if not os.access(markers, os.F_OK):  # A fast path: this runs on every delivery.
            return []
        slots = (int(name[:10]) for name in names_in(markers) if name[:10].isdecimal())
        return sorted(filter(self.has, slots))

    def times_around(self, seq: int) -> tuple[int, int]:
        """Return the range `after < at <= until` in which a damaged slot's message must lie."""
        earlier = next(self.down_from(seq - 1), None)
        later = next(self.between(seq + 1, self.head().seq), None)
        return earlier.at if earlier else 0, later.at - 1 if later else END_OF_TIME

    def listing(self) -> Listing:
        listing, names = Listing(), self._names()
        # Nearly all names are slots, and one regex search over them all is far faster than one
        # each.
        others = set(_NOT_A_SLOT.findall(f"/{'/'.join(names)}/"))
        numbered = list(filterfalse(others.__contains__, names))
        for found in filter(None, map(_FILE.fullmatch, others)):
            if found["legacy"]:
                listing.legacy.append(found[0])
            elif found["seq"]:
                listing.removed.append(_marked_head(found))
        if not numbered and not listing.removed:
            markers = filter(None, map(_FILE.fullmatch, names_in(self.pruned_folder)))
            listing.removed = [_marked_head(found) for found in markers if found["seq"]]
        if numbered:
            # Slots with no hole are kept as a range, which needs no sorting and no memory.
            listing.slots = range(int(min(numbered)[:10]), int(max(numbered)[:10]) + 1)
        if len(listing.slots) != len(numbered):
            listing.slots = sorted(int(name[:10]) for name in numbered)
        listing.legacy.sort()
        return listing

    def _names(self) -> list[str]:
        try:
            return os.listdir(self.prefix)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except PermissionError as error:
            log_damage(self.prefix, error.strerror)
            return []

    def bound(self) -> int:
        try:
            with open(self.prefix + ".bound", "rb", buffering=0) as file:
                return int(file.read(20))
        except (OSError, ValueError):
            return 0

    def set_bound(self, bound: int) -> None:
        self.base.replace(self.path / ".bound", b"%d\n" % bound, durable=False)

    def head(self) -> Head:
        bound = self.bound()
        if bound and not self.has(bound):
            below_bound = range(bound - 1, bound - BOUND_STEP - 1, -1)
            top = next(filter(self.has, below_bound), 0)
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
        """Yield the messages in slot `seq` and below, newest first."""
        while seq > 0:
            if message := self.read(seq):
                yield message
            elif not self.has(seq):
                slots = self.listing().slots
                yield from filter(None, map(self.read, reversed(slots[: bisect_left(slots, seq)])))
                return
            seq -= 1

    def newest_first(self) -> Iterator[Message]:
        yield from self.down_from(self.head().seq)
        yield from filter(None, map(self.read_file, reversed(self.listing().legacy)))

    def oldest_first(self) -> Iterator[Message]:
        listing = self.listing()
        yield from filter(None, map(self.read_file, listing.legacy))
        yield from filter(None, map(self.read, listing.slots))

    def after(self, cursor: int) -> Iterator[Message]:
        """Yield the messages whose `at` is past `cursor`, oldest first, up to the present head."""
        head = self.head()
        if head.at > cursor:
            start = self.last_slot_until(cursor, head.seq) + 1
            yield from (message for message in self.between(start, head.seq) if message.at > cursor)

    def between(self, first: int, last: int) -> Iterator[Message]:
        """Yield the messages in the slots from `first` to `last`, both included."""
        read = partial(self.read, remember=last - first < _LONG_SCAN)
        for seq in range(first, last + 1):
            if message := read(seq):
                yield message
            elif not self.has(seq):
                slots = self.listing().slots
                rest = slots[bisect_right(slots, seq) : bisect_right(slots, last)]
                yield from filter(None, map(read, rest))
                return

    def last_slot_until(self, cursor: int, head: int) -> int:
        """Find the last slot below `head` whose message is not past `cursor`, or return 0.

        Holes can make the answer too low, but never too high: no message at or below it is past
        `cursor`.
        """

        def is_until(seq: int) -> bool:
            message = self.read(seq)
            return message is not None and message.at <= cursor

        # A cursor is usually near the head, so go back from there in doubling steps, then bisect.
        low, high, step = head - 1, head, 1
        while low > 0 and not is_until(low):
            low, high, step = max(0, low - step), low, 2 * step
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if is_until(middle) else (low, middle)
        return low
