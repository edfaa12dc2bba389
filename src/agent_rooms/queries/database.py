"""The index's SQLite file, and how it is kept in step with the rooms' folders.

A room is indexed in whole blocks of slots. For each block there is the folded text of its
messages, and for each tag a number whose bits say which of them have it. The rules:

- Only the blocks below the room's `top` are believed.
- They are believed only while the room's newest message at the time, its `anchor`, is still
  there. After a reset the same slot holds another message.
- Files that have come or gone below `top` show only in a listing. It is made when an `exact`
  answer is wanted and the folder has changed since the last one.
- A lock is never held between calls, and whatever goes wrong the caller has the files.
"""

import os
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple, TypeVar

from agent_rooms.core.text import searchable
from agent_rooms.core.times import SECOND
from agent_rooms.queries.marks import BLOCK, Marks, blocks_of, slots_of
from agent_rooms.store.base import Base, make_folder, now
from agent_rooms.store.room import RoomLog

T = TypeVar("T")

# Goes up with any change to the tables, the tags or the folding of text.
_VERSION = 1
_PAGE = 4096
_SCHEMA = f"""
PRAGMA page_size = {_PAGE};
BEGIN;
CREATE TABLE IF NOT EXISTS rooms (room PRIMARY KEY, top, anchor, at, stamp, legacy);
CREATE TABLE IF NOT EXISTS tags (room, tag, block, bits, PRIMARY KEY (room, tag, block))
    WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS texts (room, block, listed, crc, text, PRIMARY KEY (room, block));
CREATE TABLE IF NOT EXISTS notes (room PRIMARY KEY, note);
PRAGMA user_version = {_VERSION};
COMMIT;
"""
# Milliseconds in which another process ends a commit or a read, unless it is frozen.
_PATIENCE = 50
# Blocks in one transaction: what a build holds in memory, and what an interruption loses.
_BATCH = 32
# A folder's time moves in the kernel's ticks, so one this recent may hide a further change.
_TICK = SECOND // 50
_NOT_DAMAGE = ("BUSY", "LOCKED", "FULL", "READONLY", "CANTOPEN", "IOERR", "NOMEM")


class Entry(NamedTuple):
    """A row of `rooms`. `legacy` is whether the Node program had files there at `stamp`."""

    top: int = 0
    anchor: int = 0
    at: int = 0
    stamp: int | None = None
    legacy: bool = True


def _path(base: Base) -> Path:
    return base.path / "index" / "messages.sqlite"


def attempt(base: Base, work: Callable[[Connection], T], *, wait: bool = True) -> T | None:
    """None if the index cannot be used now. A damaged one is thrown away."""
    path = _path(base)
    try:
        make_folder(path.parent)
        timeout = _PATIENCE / 1000 if wait else 0
        with closing(sqlite3.connect(path, timeout=timeout, isolation_level=None)) as db:
            _prepare(db, path)
            return work(db)
    except sqlite3.Error as error:
        if _is_damage(error):
            discard(base)
    except OSError:
        pass
    return None


def discard(base: Base) -> None:
    with suppress(OSError):  # First, so that nobody finds it without its journal.
        _path(base).unlink()
    shutil.rmtree(_path(base).parent, ignore_errors=True)


def _is_damage(error: sqlite3.Error) -> bool:
    return not any(word in getattr(error, "sqlite_errorname", "") for word in _NOT_DAMAGE)


def _prepare(db: Connection, path: Path) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    # SQLite would read the missing end of a last page as zeros.
    if version not in (0, _VERSION) or path.stat().st_size % _PAGE:
        raise sqlite3.DatabaseError("not an index of ours")
    if not version:
        path.chmod(0o600)
        db.executescript(_SCHEMA)


@contextmanager
def writing(db: Connection) -> Iterator[None]:
    """A transaction that gives way at once to another writer."""
    db.executescript("PRAGMA busy_timeout = 0; PRAGMA secure_delete = ON; PRAGMA synchronous = 1")
    try:
        db.execute("BEGIN IMMEDIATE")
    finally:
        db.execute(f"PRAGMA busy_timeout = {_PATIENCE}")
    with db:
        yield


def _entry(db: Connection, room: str) -> Entry:
    query = "SELECT top, anchor, at, stamp, legacy FROM rooms WHERE room = ?"
    return Entry(*db.execute(query, (room,)).fetchone() or ())


def believed(db: Connection, log: RoomLog) -> Entry:
    return _checked(_entry(db, log.room), log)


def _checked(entry: Entry, log: RoomLog) -> Entry:
    anchor = log.read(entry.anchor)
    return entry if anchor and anchor.at == entry.at else Entry()


def stamp_of(log: RoomLog) -> int:
    return os.stat(log.path).st_ctime_ns // 1000 if log.exists() else 0


def update(db: Connection, log: RoomLog, *, exact: bool, grow: bool = True) -> Iterator[Entry]:
    """Bring a room up to date. Yields what can be believed, at first and after each batch."""
    stored = _entry(db, log.room)
    entry = _checked(stored, log)
    stamp: int | None = stamp_of(log)
    if entry.stamp == stamp:
        yield entry
        return
    if stamp and abs(now() - stamp) < _TICK:
        stamp = None
    newest = next(log.down_from(log.head().seq), None)
    anchor, at = (newest.seq or 0, newest.at) if newest else (0, 0)
    top = min((anchor + 1) // BLOCK, anchor if grow else entry.top)
    if exact or not entry.top or top - entry.top > _BATCH:
        listing, first = log.listing(), 0
        slots: Iterable[int] = listing.slots
        goal = Entry(top, anchor, at, stamp if grow else None, bool(listing.legacy))
    else:
        first = entry.top
        slots = filter(log.has, range(first * BLOCK, top * BLOCK))
        goal = Entry(top, anchor, at)
    listed = {block: bits for block, bits in blocks_of(slots).items() if block < top}
    query = "SELECT block, listed FROM texts WHERE room = ? AND block >= ?"
    known = dict(db.execute(query, (log.room, first)))
    wrong = {b for b in known if not entry.anchor or known[b] != listed.get(b)}
    missing = sorted(b for b in listed if b in wrong or b not in known)
    yield goal._replace(top=min([top, entry.top, *wrong, *missing[:1]]))
    if not (wrong or missing or (top, goal.stamp or stored.stamp) != (stored.top, stored.stamp)):
        return
    for start in range(0, len(missing) or 1, _BATCH):
        rest = missing[start + _BATCH : start + _BATCH + 1]
        reached = goal._replace(top=rest[0], stamp=None) if rest else goal
        with writing(db):
            if _entry(db, log.room) != stored:
                raise BlockingIOError("another process is at it")
            if not start:
                _delete(db, log.room, wrong)
            for block in missing[start : start + _BATCH]:
                _insert(db, log, block, listed[block])
            db.execute("REPLACE INTO rooms VALUES (?, ?, ?, ?, ?, ?)", (log.room, *reached))
        stored = reached
        yield reached
    if wrong:
        db.execute("VACUUM")  # `secure_delete` misses the copies that moving a row leaves.


def update_if_free(db: Connection, log: RoomLog, *, exact: bool) -> Iterator[Entry]:
    """An index that cannot be written still serves as far as it goes."""
    steps = update(db, log, exact=exact)
    yield next(steps)
    try:
        with suppress(BlockingIOError):
            yield from steps
    except sqlite3.Error as error:
        if _is_damage(error):
            raise


def _delete(db: Connection, room: str, blocks: set[int]) -> None:
    if blocks:
        db.executemany(
            "DELETE FROM texts WHERE room = ? AND block = ?", ((room, b) for b in blocks)
        )
        kept = "SELECT block FROM texts WHERE room = :room"
        db.execute(f"DELETE FROM tags WHERE room = :room AND block NOT IN ({kept})", {"room": room})


def _insert(db: Connection, log: RoomLog, block: int, listed: int) -> None:
    messages = [log.read(seq) for seq in range(block * BLOCK, (block + 1) * BLOCK)]
    text = "\n".join(searchable(message.text) if message else "" for message in messages).encode()
    row = (log.room, block, listed, zlib.crc32(text), text)
    db.execute("INSERT INTO texts VALUES (?, ?, ?, ?, ?)", row)
    marks = Marks()
    marks.add(filter(None, messages))
    rows = ((log.room, tag, block, bits[block]) for tag, bits in marks.bits.items())
    db.executemany("INSERT INTO tags VALUES (?, ?, ?, ?)", rows)


def begin_reading(db: Connection, log: RoomLog, span: range, top: int) -> range:
    """The blocks of `span` below `top` that are still there, and now stay until `db` closes."""
    db.execute("BEGIN")
    return range(span.start // BLOCK, min(top, believed(db, log).top, span.stop // BLOCK + 1))


def tagged(db: Connection, room: str, tag: str, blocks: range) -> dict[int, int]:
    query = "SELECT block, bits FROM tags WHERE room = ? AND tag = ? AND block >= ? AND block < ?"
    return dict(db.execute(query, (room, tag, blocks.start, blocks.stop)))


def holding(db: Connection, room: str, words: list[str], blocks: range) -> dict[int, int]:
    """The bits of the messages that hold all the `words`."""
    wanted = [word.encode(errors="surrogatepass") for word in words]
    query = "SELECT block, crc, text FROM texts WHERE room = ? AND block >= ? AND block < ?"
    found = {}
    for block, crc, text in db.execute(query, (room, blocks.start, blocks.stop)):
        if zlib.crc32(text) != crc:
            raise sqlite3.DatabaseError("a text has changed")
        if all(word in text for word in wanted):
            lines = list(enumerate(text.split(b"\n")))
            for word in wanted:
                lines = [line for line in lines if word in line[1]]
            found[block] = sum(1 << bit for bit, _ in lines)
    return found


def oldest_slots(db: Connection) -> dict[str, int]:
    """The first slot that is indexed in each room."""
    first = "SELECT room, min(block) FROM texts GROUP BY room"
    rows = db.execute(f"SELECT room, block, listed FROM texts WHERE (room, block) IN ({first})")
    return {room: next(slots_of({block: listed})) for room, block, listed in rows}


def note(db: Connection, room: str) -> list[int]:
    row = db.execute("SELECT note FROM notes WHERE room = ?", (room,)).fetchone()
    return list(map(int, row[0].split())) if row else []


def keep_note(db: Connection, room: str, numbers: Iterable[int]) -> None:
    with writing(db):
        db.execute("REPLACE INTO notes VALUES (?, ?)", (room, " ".join(map(str, numbers))))
