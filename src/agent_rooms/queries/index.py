"""Selecting, counting and searching a room's messages.

A disposable index says which of the older slots are worth reading, and the files past it are all
read. Every message that is returned comes from its file. So an index that is missing, damaged,
stale or locked changes only the time taken. A short range never opens it, or imports SQLite.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, takewhile
from typing import TYPE_CHECKING

from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.tags import Selection
from agent_rooms.core.times import END_OF_TIME
from agent_rooms.queries.marks import BLOCK, Marks, slots_of
from agent_rooms.store.base import Base
from agent_rooms.store.room import RoomLog

if TYPE_CHECKING:
    from sqlite3 import Connection

# Up to this many files are read in about the time that the index takes to answer.
FEW = 2 * BLOCK
# Up to this many files are looked for one by one, rather than by listing their folder.
_SOME = 1000
# A query indexes at most this many times the messages that it would otherwise read.
_INVESTMENT = 8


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
    """The numbered messages with `after < at <= until`. Each is read only when it is asked for.

    While `sending`, the index is neither written nor waited for.
    """
    log = RoomLog(base, room)
    span = span_of(log, after, until)
    marks, rest = _look_up(log, span, wanted.any_of + wanted.none_of, sending=sending)
    older = filter(
        None, map(log.read, slots_of(marks.pick(wanted, span), newest_first=newest_first))
    )
    found = chain(_down(log, rest), older) if newest_first else chain(older, _up(log, rest))
    yield from filter(wanted.matches, found)


def count(
    base: Base, room: str, wanted: Selection, after: int = 0, until: int = END_OF_TIME
) -> int:
    log = RoomLog(base, room)
    span = span_of(log, after, until)
    marks, rest = _look_up(log, span, wanted.any_of + wanted.none_of)
    picked = marks.pick(wanted, span)
    if sum(map(int.bit_count, picked.values())) <= _SOME:
        older = sum(map(log.has, slots_of(picked)))
    else:
        marks, rest = _look_up(log, span, wanted.any_of + wanted.none_of, exact=True)
        older = sum(map(int.bit_count, marks.pick(wanted, span).values()))
    return older + sum(map(wanted.matches, _up(log, rest)))


def marks_of(log: RoomLog, span: range, tags: set[str]) -> Marks:
    """For many selections at the price of one. A marked slot's file may have been removed."""
    marks, rest = _look_up(log, span, tags)
    marks.add(_up(log, rest), tags)
    return marks


def span_of(log: RoomLog, after: int, until: int = END_OF_TIME) -> range:
    """Slots that hold all the messages with `after < at <= until`, and no others."""
    head = log.head()

    def first_past(at: int) -> int:
        if at <= 0 and log.has(head.seq - FEW):
            return 1
        later = range(log.last_slot_until(at, head.seq) + 1, head.seq + 1) if at < head.at else ()
        return next((m.seq or 0 for m in _up(log, later) if m.at > at), head.seq + 1)

    return range(first_past(after), first_past(until))


def _up(log: RoomLog, span: range | tuple[()]) -> Iterator[Message]:
    return log.between(span[0], span[-1]) if span else iter(())


def _down(log: RoomLog, span: range) -> Iterator[Message]:
    newest_first = log.down_from(span[-1]) if span else ()
    return takewhile(lambda message: message.seq in span, newest_first)


def _look_up(
    log: RoomLog, span: range, tags: Iterable[str], *, exact: bool = False, sending: bool = False
) -> tuple[Marks, range]:
    """What the index knows of `span`, and the rest of it, which is left to the files."""
    if len(span) <= FEW:
        return Marks(), span
    from agent_rooms.queries import database

    def work(db: "Connection") -> tuple[Marks, range]:
        top = database.believed(db, log).top
        behind = span.stop // BLOCK - top
        if exact or (not sending and 0 < behind * BLOCK <= _INVESTMENT * len(span)):
            top = max(entry.top for entry in database.update_if_free(db, log, exact=exact))
        blocks = database.begin_reading(db, log, span, top)
        marks = Marks()
        marks.bits.update({tag: database.tagged(db, log.room, tag, blocks) for tag in tags})
        return marks, range(max(span.start, blocks.stop * BLOCK), span.stop)

    return database.attempt(log.base, work, wait=not sending) or (Marks(), span)


def candidates(
    log: RoomLog, words: list[str], after: int, check: Callable[[], None]
) -> Iterator[Message]:
    """Every message that may hold all the `words`, newest first, the Node program's last."""
    span = span_of(log, after)
    found = None
    if len(span) > FEW:
        from agent_rooms.queries import database

        def work(db: "Connection") -> tuple[dict[int, int], range, bool]:
            for entry in database.update_if_free(db, log, exact=True):  # noqa: B007
                check()
            blocks = database.begin_reading(db, log, span, entry.top)
            rest = range(max(span.start, blocks.stop * BLOCK), span.stop)
            return database.holding(db, log.room, words, blocks), rest, entry.legacy

        found = database.attempt(log.base, work)
    older, rest, legacy = found or ({}, span, True)
    yield from _down(log, rest)
    yield from filter(None, map(log.read, slots_of(older, newest_first=True)))
    yield from filter(None, map(log.read_file, reversed(log.listing().legacy) if legacy else ()))


def catch_up(base: Base, rooms: Iterable[str], progress: Callable[[int, int], None]) -> None:
    """Index `rooms` now. `progress` is told how many slots are done, and of how many."""
    heads = {log: log.head().seq for log in (RoomLog(base, room) for room in rooms)}
    if not (heads := {log: head for log, head in heads.items() if head > FEW}):
        return
    from agent_rooms.queries import database

    def work(db: "Connection") -> None:
        behind = {log: head - database.believed(db, log).top * BLOCK for log, head in heads.items()}
        behind = {log: slots for log, slots in behind.items() if slots > FEW}
        done, total = 0, sum(behind.values())
        for log, slots in behind.items():
            for entry in database.update_if_free(db, log, exact=True):
                progress(done + max(0, slots - max(0, heads[log] - entry.top * BLOCK)), total)
            done += slots

    database.attempt(base, work)


def forget(base: Base, *, thorough: bool = True) -> None:
    """Take removed messages out of the index's file. If that cannot be done now, the file goes.

    Unless `thorough`, only a room that was pruned, cleared or reset is noticed, which is quick.
    """
    if not (base.path / "index").exists():
        return
    from agent_rooms.queries import database

    def work(db: "Connection") -> bool:
        if thorough:
            with database.writing(db):  # Nobody is about to commit what they read earlier.
                pass
        for room, oldest in database.oldest_slots(db).items():
            log = RoomLog(base, room)
            if thorough or not log.has(oldest) or not database.believed(db, log).top:
                list(database.update(db, log, exact=True, grow=False))
        return True

    if not database.attempt(base, work) and thorough:
        database.discard(base)


def note(log: RoomLog) -> list[int] | None:
    """Numbers that a query has kept for next time. It must check that they still hold."""
    if not log.has(FEW) and log.head().seq <= FEW:
        return None
    from agent_rooms.queries import database

    return database.attempt(log.base, lambda db: database.note(db, log.room))


def keep_note(log: RoomLog, numbers: list[int]) -> None:
    from agent_rooms.queries import database

    database.attempt(log.base, lambda db: database.keep_note(db, log.room, numbers))
