"""Selecting, counting and searching a room's messages, and finding what is still open there.

A disposable index (`database.py`) picks the files to read, and files that it does not cover yet are
all read. Its rows are checked against the folder, so a missing, stale or locked index only costs
time. Queries over `FEW` slots or fewer skip the index, so most commands never import SQLite.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, takewhile
from typing import TYPE_CHECKING, TypeVar

from agent_rooms.common.times import END_OF_TIME
from agent_rooms.messages.message import Message
from agent_rooms.messages.tags import FOLLOWS, Selection, follows, tags
from agent_rooms.messages.unanswered import Unanswered, Which
from agent_rooms.store.base import Base, names_in, remove
from agent_rooms.store.room import RoomCache, RoomLog
from agent_rooms.tasks.book import linked_to
from agent_rooms.tasks.open_work import OpenWork

if TYPE_CHECKING:
    from sqlite3 import Connection

    from agent_rooms.store.database import Room

T = TypeVar("T")

# Up to this many files are read in about the time that the index takes to answer.
FEW = 64
# The index filters by this many words of a query. The rest are checked against the files.
_MAX_WORDS = 20
_FEW_ROOMS = 3
# In a longer queue, one query for the whole room is quicker than one for each task.
_FEW_TASKS = 16

_open_work = RoomCache[OpenWork]()
_unanswered = RoomCache[list[Unanswered]]()


def select(
    base: Base,
    room: str,
    wanted: Selection,
    after: int = 0,
    until: int = END_OF_TIME,
    *,
    newest_first: bool = False,
    sending: bool = False,
) -> Iterator[Message]:
    """Lazily yield the messages that have a `seq` and `after < at <= until`.

    With `sending`, the index is neither written nor waited for.
    """
    log = RoomLog(base, room)

    def ask(db: "Connection", indexed: "Room", slots: range) -> list[int]:
        from agent_rooms.store import database

        return database.select(db, indexed, wanted, slots)

    default: list[int] = []
    slots = _slots_between(log, after, until)
    older, rest = _query(log, slots, ask, default, sending=sending, may_stop_early=newest_first)
    if newest_first:
        found = chain(_down(log, rest), map(log.read, reversed(older)))
    else:
        found = chain(map(log.read, older), _up(log, rest))
    yield from filter(wanted.matches, filter(None, found))


def count(
    base: Base, room: str, wanted: Selection, after: int = 0, until: int = END_OF_TIME
) -> int:
    log = RoomLog(base, room)

    def ask(db: "Connection", indexed: "Room", slots: range) -> int:
        from agent_rooms.store import database

        return database.count(db, indexed, wanted, slots)

    older, rest = _query(log, _slots_between(log, after, until), ask, 0)
    return older + sum(map(wanted.matches, _up(log, rest)))


def candidates(
    log: RoomLog, words: list[str], after: int, check: Callable[[], None]
) -> Iterator[Message]:
    """Yield every message that may contain all the `words`, newest first, legacy ones last."""

    def ask(db: "Connection", indexed: "Room", slots: range) -> tuple[list[int], bool]:
        from agent_rooms.store import database

        return database.containing(db, indexed, words[:_MAX_WORDS], slots), indexed.has_legacy

    slots = _slots_between(log, after)
    default: tuple[list[int], bool] = ([], True)
    (older, has_legacy), rest = _query(log, slots, ask, default, progress=lambda _: check())
    yield from _down(log, rest)
    yield from filter(None, map(log.read, sorted(older, reverse=True)))
    if has_legacy:
        yield from filter(None, map(log.read_file, reversed(log.listing().legacy)))


def open_work(base: Base, room: str) -> OpenWork:
    """Return what is open in a room. Callers share the result, and must not change it."""
    log = RoomLog(base, room)
    return _open_work.get(log, lambda: _compute_open_work(log))


def open_work_in(base: Base, rooms: Iterable[str]) -> list[OpenWork]:
    """Return what is open in several rooms. Those that have not changed share one query."""
    logs = [RoomLog(base, room) for room in rooms]
    unknown = [log for log in logs if not _open_work.has(log)]
    if len(unknown) > _FEW_ROOMS and names_in(base.path / "index"):
        from agent_rooms.store import database

        found = database.attempt(base, lambda db: database.open_work_if_unchanged(db, unknown))
        for log, stamp, work in found or ():
            _open_work.put(log, stamp, work)
    return [open_work(base, log.room) for log in logs]


def unanswered(base: Base, room: str, which: Which) -> list[Unanswered]:
    """Return some of the mentions that agents have not answered in a room, oldest first."""
    log = RoomLog(base, room)
    return _unanswered.get(
        log, lambda: _compute_open_work(log, which).mentions.select(which), which
    )


def _compute_open_work(log: RoomLog, which: Which | None = None) -> OpenWork:
    """With `which`, the result is good only for those mentions."""
    slots = _slots_between(log, 0)

    def ask(db: "Connection", indexed: "Room", covered: range) -> OpenWork:
        from agent_rooms.store import database

        newer = range(covered.stop, slots.stop)
        work = database.open_work(db, log, indexed) if newer or not which else OpenWork()
        # What a reply answers depends on whether the message that it replies to was open.
        replies = _up(log, newer) if covered else ()
        pairs = ((message.author, message.reply_to or 0) for message in replies)
        replied = Which(exactly=[(name, seq) for name, seq in pairs if seq in slots])
        for each in filter(None, (replied, which)):
            work.mentions.restore(database.unanswered(db, indexed, each))
        return work

    work, rest = _query(log, slots, ask, OpenWork())
    for message in _up(log, rest):
        work.add(message, partial(linked_tasks, log.base, log.room, until=message.at - 1))
    return work


def linked_tasks(base: Base, room: str, seq: int | None, until: int) -> list[Message]:
    """Return a task and all that are tied to it by `after`, with their steps up to `until`.

    This runs while a step is being sent, so it neither writes the index nor waits for it.
    """

    log, asked = RoomLog(base, room), set[int | None]()
    all_followers = cache(partial(_all_followers, log, until))

    def following(task: Message) -> Iterator[Message]:
        asked.add(task.seq)
        tag = follows(task.seq)
        if len(asked) <= _FEW_TASKS:
            return select(base, room, Selection((tag,)), task.at, until, sending=True)
        found = filter(None, map(log.read, all_followers().get(tag, ())))
        return (m for m in found if task.at < m.at <= until and tag in tags(m))

    return linked_to(seq, log.read, following)


def _all_followers(log: RoomLog, until: int) -> dict[str, list[int]]:
    """Return the `seq` of each step and queued task in a room, by its `follows` tag."""

    def ask(db: "Connection", indexed: "Room", slots: range) -> list[tuple[str, int]]:
        from agent_rooms.store import database

        return database.tags_starting_with(db, indexed, FOLLOWS, slots)

    default: list[tuple[str, int]] = []
    rows, rest = _query(log, _slots_between(log, 0, until), ask, default, sending=True)
    rows += ((tag, m.seq) for m in _up(log, rest) if m.seq and m.step for tag in tags(m))
    found: dict[str, list[int]] = {}
    for tag, seq in rows:
        found.setdefault(tag, []).append(seq)
    return found


def rebuild_if_wrong(base: Base, room: str, messages: Sequence[Message]) -> bool:
    """Compare the index with all of a room's `messages`, and return True if it was wrong.

    A lost write can leave a stale page that SQLite cannot tell from a good one.
    """
    from agent_rooms.store import database

    log, path = RoomLog(base, room), database.path_of(base)
    if not path.exists():
        return False
    matches = database.attempt(base, lambda db: database.matches_the_files(db, log, messages))
    if matches or (matches is None and path.exists()):  # It is right, or only busy.
        return False
    database.discard(base)
    for name in base.room_names():
        RoomLog(base, name).invalidate_caches()
    catch_up(base, base.room_names(), lambda done, total: None)
    return True


def catch_up(base: Base, rooms: Iterable[str], progress: Callable[[int, int], None]) -> None:
    """Index `rooms` now, calling `progress(done, total)` with counts of messages."""
    logs = [RoomLog(base, room) for room in rooms]
    if len(logs) > _FEW_ROOMS and names_in(base.path / "index"):
        from agent_rooms.store import database

        stamps = database.attempt(base, database.stamps) or {}
        logs = [log for log in logs if not stamps.get(log.room) or stamps[log.room] != log.stamp()]
    sizes = {log: slots for log in logs if len(slots := _slots_between(log, 0)) > FEW}
    done, total = 0, sum(map(len, sizes.values()))
    for log, slots in sizes.items():

        def report(files: int, before: int = done) -> None:
            progress(before + files, total)

        _query(log, slots, lambda *_: True, False, progress=report)
        done += len(slots)


def forget(base: Base, *, thorough: bool = True) -> None:
    """Delete removed messages from the index's file.

    Use `thorough` after a removal: it deletes the whole file if the rows cannot be deleted now, and
    any index left by an earlier release.
    """
    folder = base.path / "index"
    if not (files := names_in(folder)):
        return
    from agent_rooms.store import database

    def work(db: "Connection") -> bool:
        return database.delete_stale_rooms(db, base, wait_for_writers=thorough)

    if database.FILE in files and not database.attempt(base, work) and thorough:
        database.discard(base)
    for name in sorted(files) if thorough else ():
        if not name.startswith(database.FILE):
            remove(folder / name)


def _query(
    log: RoomLog,
    slots: range,
    ask: "Callable[[Connection, Room, range], T]",
    default: T,
    *,
    sending: bool = False,
    may_stop_early: bool = False,
    progress: Callable[[int], None] = lambda files: None,
) -> tuple[T, range]:
    """Return the answer for the slots that the index covers, and the slots that it does not."""
    if len(slots) <= FEW:
        return default, slots
    from agent_rooms.store import database

    saves = 0 if may_stop_early else len(slots)

    def work(db: "Connection") -> tuple[T, range]:
        indexed = database.open_room(db, log, slots, may_write=not sending, progress=progress)
        edge = min(max(slots.start, indexed.newest + 1), slots.stop)
        return ask(db, indexed, range(slots.start, edge)), range(edge, slots.stop)

    return database.attempt(log.base, work, wait=not sending, saves=saves) or (default, slots)


def _slots_between(log: RoomLog, after: int, until: int = END_OF_TIME) -> range:
    """Return slots that hold all the messages with `after < at <= until`, and no others."""
    head = log.head()

    def first_past(at: int) -> int:
        if at >= head.at:
            return head.seq + 1
        if at <= 0 and log.has(head.seq - FEW):
            return 1
        later = log.between(log.last_slot_until(at, head.seq) + 1, head.seq)
        return next((message.seq or 0 for message in later if message.at > at), head.seq + 1)

    return range(first_past(after), first_past(until))


def _up(log: RoomLog, slots: range) -> Iterator[Message]:
    return log.between(slots.start, slots.stop - 1)


def _down(log: RoomLog, slots: range) -> Iterator[Message]:
    newest_first = log.down_from(slots[-1]) if slots else ()
    return takewhile(lambda message: message.seq in slots, newest_first)
