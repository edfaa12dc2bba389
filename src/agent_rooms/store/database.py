"""The index's SQLite file, and how it is kept in sync with each room's folder.

It stores each message's searchable text and tags, and which messages are still open. A room's rows
are trusted only if its folder is unchanged, or if it has the expected number of files up to the
newest row and that row's file is still the same message. Newer files are then added. Otherwise the
room's rows are rebuilt.

Counting a large room's files is slow. So a process that has checked a room once takes a new message
as the reason for the folder's next change, until `_SHORT_TAIL` of them are waiting to be added,
or the room's `.bound` changes. Every removal of ours changes that.

No lock is held between calls. On any failure, the caller falls back to reading the files.
"""

import sqlite3
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple, TypeVar

from agent_rooms.common.text import searchable
from agent_rooms.messages.message import Message
from agent_rooms.messages.tags import ANY, Selection, follows, tags
from agent_rooms.messages.unanswered import Unanswered, Which
from agent_rooms.store.base import Base, make_folder, remove
from agent_rooms.store.room import LARGE, RoomLog
from agent_rooms.tasks.book import linked_to
from agent_rooms.tasks.open_work import OpenWork

T = TypeVar("T")

# Change this name with the tables, the tags, `searchable`, or the rules for what is open.
FILE = "rooms-6.sqlite"
_PAGE = 4096
_SCHEMA = f"""
PRAGMA page_size = {_PAGE};
BEGIN;
CREATE TABLE IF NOT EXISTS rooms (
    id INTEGER PRIMARY KEY, name UNIQUE, newest, newest_at, files, stamp, has_legacy
);
CREATE TABLE IF NOT EXISTS messages (room, seq, text, PRIMARY KEY (room, seq));
CREATE TABLE IF NOT EXISTS tags (room, tag, seq, PRIMARY KEY (room, tag, seq)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS open (room, seq, awaits, PRIMARY KEY (room, seq, awaits)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS unanswered (
    room, name, seq, at, author, sender, ts, is_asked_by_name, brake, PRIMARY KEY (room, name, seq)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS unanswered_by_author ON unanswered (room, author, at);
PRAGMA user_version = 1;
COMMIT;
"""
# Seconds to wait for a lock: enough for another process's commit or read, unless it is frozen.
_BUSY_TIMEOUT = 0.05
# Seconds that it takes to read a message's file. A wait is worth as long as it would save.
_READ_SECONDS = 50e-6
_LONGEST_WAIT = 1.0
# Reading this many new files again costs less than a commit does.
_SHORT_TAIL = 64
# Messages in one transaction: what a build holds in memory, and what an interruption loses.
_BATCH = 1000
# The only tag of a slot whose file could not be read.
_DAMAGED = "damaged file"
_UNANSWERED = f"SELECT {', '.join(Unanswered._fields)} FROM unanswered WHERE"
_NOT_DAMAGE = ("BUSY", "LOCKED", "FULL", "READONLY", "CANTOPEN", "IOERR", "NOMEM")


class Room(NamedTuple):
    """A row of `rooms`. The other tables describe its first `files` files, up to slot `newest`."""

    id: int = 0
    newest: int = 0
    newest_at: int = 0
    files: int = 0
    # The folder's stamp when the rows last covered all of it.
    stamp: int | None = None
    # Whether the folder also has legacy messages, which are never indexed.
    has_legacy: bool = True


class _Seen(NamedTuple):
    """A room's folder, as this process last found it with rows that it could trust."""

    stamp: int | None
    # These two are 0 for a small room.
    head: int
    bound_changed_at: int
    has_legacy: bool = True


_seen: dict[str, _Seen] = {}


def path_of(base: Base) -> Path:
    return base.path / "index" / FILE


def attempt(
    base: Base, work: Callable[[Connection], T], *, wait: bool = True, saves: int = 0
) -> T | None:
    """Run `work`, or return None if the index is unavailable. A damaged index is deleted.

    `saves` is how many files the caller would otherwise have to read.
    """
    path = path_of(base)
    try:
        make_folder(path.parent)
        timeout = min(_BUSY_TIMEOUT + saves * _READ_SECONDS, _LONGEST_WAIT) if wait else 0
        with closing(sqlite3.connect(path, timeout=timeout, isolation_level=None)) as db:
            _prepare(db, path)
            return work(db)
    except sqlite3.Error as error:
        if _is_damage(error):
            discard(base)
    except (TypeError, ValueError, OverflowError):
        discard(base)  # Corruption that SQLite misses gives values of the wrong type or size.
    except OSError:
        pass
    return None


def discard(base: Base) -> None:
    with suppress(OSError):
        remove(path_of(base))  # First, so that nobody opens it without its journal.
        remove(f"{path_of(base)}-journal")


def _is_damage(error: sqlite3.Error) -> bool:
    return not any(word in getattr(error, "sqlite_errorname", "") for word in _NOT_DAMAGE)


def _prepare(db: Connection, path: Path) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    # SQLite would read the missing end of a last page as zeros.
    if version not in (0, 1) or path.stat().st_size % _PAGE:
        raise sqlite3.DatabaseError("not an index of ours")
    if not version:
        path.chmod(0o600)
        db.executescript(_SCHEMA)


@contextmanager
def _writing(db: Connection) -> Iterator[None]:
    """Open a write transaction, failing at once if there is another writer."""
    (timeout,) = db.execute("PRAGMA busy_timeout").fetchone()
    db.executescript(
        "PRAGMA busy_timeout = 0; PRAGMA secure_delete = ON; "
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON"
    )
    try:
        db.execute("BEGIN IMMEDIATE")
    finally:
        db.execute(f"PRAGMA busy_timeout = {timeout}")
    with db:
        yield


def _stored(db: Connection, name: str) -> Room:
    query = "SELECT id, newest, newest_at, files, stamp, has_legacy FROM rooms WHERE name = ?"
    return Room(*db.execute(query, (name,)).fetchone() or ())


def _has_its_newest(room: Room, log: RoomLog) -> bool:
    newest = log.read(room.newest)
    return newest is not None and newest.at == room.newest_at


def _agrees(room: Room, log: RoomLog, slots: Sequence[int]) -> bool:
    return _has_its_newest(room, log) and bisect_right(slots, room.newest) == room.files


def _has_only_grown(room: Room, log: RoomLog, last: _Seen, seen: _Seen) -> bool:
    """Return True if the folder is as last seen, or a few new messages explain its change."""
    is_unchanged = seen.stamp is not None and seen.stamp == last.stamp
    has_grown = seen.head > last.head or (seen.head == last.head and last.stamp is None)
    is_explained = has_grown and 0 < seen.bound_changed_at == last.bound_changed_at
    is_short = seen.head - room.newest <= _SHORT_TAIL
    return (is_unchanged or is_explained) and is_short and _has_its_newest(room, log)


def _has_a_repaired_file(db: Connection, room: Room, log: RoomLog) -> bool:
    """Return True if a damaged file is readable again. A repair leaves the folder's stamp as is."""
    rows = db.execute("SELECT seq FROM tags WHERE room = ? AND tag = ?", (room.id, _DAMAGED))
    return any(log.read(seq) for (seq,) in rows.fetchall())


def open_room(
    db: Connection,
    log: RoomLog,
    wanted: range,
    *,
    may_write: bool = True,
    progress: Callable[[int], None] = lambda added: None,
) -> Room:
    """Update a room's rows as far as possible, and return the extent that can be trusted.

    The rows then stay fixed until `db` is closed, and cover nothing past `newest`. Indexing is
    skipped if it would read many more files than the `wanted` slots.
    """
    room, stamp, last = _stored(db, log.room), log.stamp(), _seen.get(log.prefix)
    is_large = room.files > LARGE
    seen = _Seen(stamp, log.head().seq, log.bound_changed_at()) if is_large else _Seen(stamp, 0, 0)
    is_repaired = _has_a_repaired_file(db, room, log)
    if last and not is_repaired and _has_only_grown(room, log, last, seen):
        room = room._replace(has_legacy=last.has_legacy)
    elif stamp is None or stamp != room.stamp or is_repaired:
        listing = log.listing()
        trusted = room if _agrees(room, log, listing.slots) and not is_repaired else Room()
        has_legacy = bool(listing.legacy)
        unwanted = bisect_left(listing.slots, wanted.start) - trusted.files
        is_short = 0 < len(listing.slots) - trusted.files <= _SHORT_TAIL
        can_wait = last and room.id and room == trusted and is_short
        if may_write and not can_wait and unwanted <= max(_BATCH, len(wanted)):
            with _ignoring_write_failures():
                if room != trusted:
                    _delete(db, log.room)
                if has_new_files := trusted.files < len(listing.slots):
                    progress(trusted.files)
                for trusted in _add_files(db, log, trusted, listing.slots, stamp, has_legacy):  # noqa: B020
                    if has_new_files:
                        progress(trusted.files)
        room = trusted._replace(has_legacy=has_legacy)
    if room.id:
        _seen[log.prefix] = seen._replace(has_legacy=room.has_legacy)
    else:
        _seen.pop(log.prefix, None)
    db.execute("BEGIN")
    # Another process may have extended or rebuilt the room's rows meanwhile.
    latest = _stored(db, log.room)
    if latest.id != room.id or latest.newest < room.newest or not room.id:
        return Room(has_legacy=room.has_legacy)
    return latest._replace(has_legacy=room.has_legacy)


@contextmanager
def _ignoring_write_failures() -> Iterator[None]:
    """Continue with the existing rows if the index is locked, read-only or on a full disk."""
    try:
        yield
    except BlockingIOError:
        pass
    except sqlite3.Error as error:
        if _is_damage(error):
            raise


def _add_files(
    db: Connection,
    log: RoomLog,
    room: Room,
    slots: Sequence[int],
    stamp: int | None,
    has_legacy: bool,
) -> Iterator[Room]:
    """Index the slots past `room.newest`, and yield the room's row after each batch."""
    work, speakers = None, set[str]()
    while room.files < len(slots) or (room.id and stamp not in (None, room.stamp)):
        first = room.files
        batch = slots[first : first + _BATCH]
        is_last, is_short = room.files + len(batch) == len(slots), len(batch) <= _SHORT_TAIL
        messages = list(filter(None, map(partial(log.read, remember=is_short), batch)))
        if not messages and batch and is_last:
            return  # Only damaged files are left, and none of them could be the newest row.
        with _writing(db):
            if _stored(db, log.room)[:4] != room[:4]:
                raise BlockingIOError("another process is indexing this room")
            if work is None:
                # An open message that is damaged now is about to lose its row.
                work, is_open = open_work(db, log, room), _open_rows(db, room)
                lost = {(room.id, _DAMAGED, seq) for seq, _ in is_open if not log.read(seq)}
                db.executemany("INSERT OR IGNORE INTO tags VALUES (?, ?, ?)", lost)
            if messages:
                room = room._replace(newest=messages[-1].seq or 0, newest_at=messages[-1].at)
            files = bisect_right(slots, room.newest) if is_last else room.files + len(batch)
            is_whole = files == len(slots)
            room = room._replace(files=files, stamp=stamp if is_whole else None)
            room = _save_room(db, log.room, room._replace(has_legacy=has_legacy))
            new_speakers = {message.author for message in messages} - speakers
            work.mentions.restore(unanswered(db, room, Which(of=new_speakers)))
            speakers |= new_speakers
            recall = partial(_indexed_tasks, db, log, room)
            for message in messages:
                work.add(message, recall)
            texts = ((room.id, m.seq, searchable(m.text).encode()) for m in messages)
            db.executemany("INSERT INTO messages VALUES (?, ?, ?)", texts)
            tagged = ((room.id, tag, m.seq) for m in messages for tag in tags(m))
            db.executemany("INSERT INTO tags VALUES (?, ?, ?)", tagged)
            unreadable = set(slots[first:files]).difference(message.seq for message in messages)
            damaged = ((room.id, _DAMAGED, seq) for seq in unreadable)
            db.executemany("INSERT INTO tags VALUES (?, ?, ?)", damaged)
            _save_open(db, room, work)
        yield room
        if is_last:
            return


def _indexed_tasks(db: Connection, log: RoomLog, room: Room, seq: int | None) -> list[Message]:
    def following(task: Message) -> Iterator[Message]:
        seqs = select(db, room, Selection((follows(task.seq),)), range(room.newest + 1))
        return filter(None, map(log.read, seqs))

    return linked_to(seq, log.read, following)


def _save_room(db: Connection, name: str, room: Room) -> Room:
    values = (room.id or None, name, *room[1:])
    row = db.execute("REPLACE INTO rooms VALUES (?, ?, ?, ?, ?, ?, ?)", values).lastrowid
    return room._replace(id=row or 0)


def _save_open(db: Connection, room: Room, work: OpenWork) -> None:
    stored = set(db.execute("SELECT room, seq, awaits FROM open WHERE room = ?", (room.id,)))
    wanted = {(room.id, message.seq, name) for message, name in work.keep()}
    db.executemany("DELETE FROM open WHERE (room, seq, awaits) = (?, ?, ?)", stored - wanted)
    db.executemany("INSERT INTO open VALUES (?, ?, ?)", wanted - stored)
    added, answered = work.mentions.take_changes()
    keys = ((room.id, mention.name, mention.seq) for mention in answered)
    db.executemany("DELETE FROM unanswered WHERE (room, name, seq) = (?, ?, ?)", keys)
    rows = ((room.id, *mention) for mention in sorted(added))
    db.executemany("INSERT INTO unanswered VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)


def _delete(db: Connection, name: str) -> None:
    with _writing(db):
        room = _stored(db, name)
        for table in ("messages", "tags", "open", "unanswered"):
            db.execute(f"DELETE FROM {table} WHERE room = ?", (room.id,))
        db.execute("DELETE FROM rooms WHERE id = ?", (room.id,))
    db.execute("VACUUM")  # `secure_delete` misses the copies that moving a row leaves behind.


def delete_stale_rooms(db: Connection, base: Base, *, wait_for_writers: bool) -> bool:
    """Delete each room that has lost messages, so that their text does not stay in the file."""
    if wait_for_writers:  # A writer could be about to commit what it read before the removal.
        with _writing(db):
            pass
    for name, stamp in db.execute("SELECT name, stamp FROM rooms").fetchall():
        log = RoomLog(base, name)
        is_unchanged = stamp is not None and stamp == log.stamp()
        if not is_unchanged and not _agrees(_stored(db, name), log, log.listing().slots):
            _delete(db, name)
    return True


def matches_the_files(db: Connection, log: RoomLog, messages: Sequence[Message]) -> bool:
    """Return True if every row that queries would trust agrees with the room's `messages`."""
    room = open_room(db, log, range(0), may_write=False)
    covered = [message for message in messages if 0 < (message.seq or 0) <= room.newest]
    if not covered or covered[-1].seq != room.newest:
        return True  # No row is trusted, or another process has indexed newer messages meanwhile.
    texts = db.execute("SELECT seq, text FROM messages WHERE room = ? ORDER BY seq", (room.id,))
    tagged = db.execute(
        "SELECT seq, tag FROM tags WHERE room = ? AND tag != ?", (room.id, _DAMAGED)
    )
    work = OpenWork.of(covered)
    return (
        texts.fetchall() == [(m.seq, searchable(m.text).encode()) for m in covered]
        and set(tagged) == {(m.seq, tag) for m in covered for tag in tags(m)}
        and set(_open_rows(db, room)) == {(m.seq, n) for m, n in work.keep()}
        and set(db.execute(f"{_UNANSWERED} room = ?", (room.id,))) == set(work.mentions)
    )


def _open_rows(db: Connection, room: Room) -> list[tuple[int, str]]:
    return db.execute("SELECT seq, awaits FROM open WHERE room = ?", (room.id,)).fetchall()


def open_work(db: Connection, log: RoomLog, room: Room) -> OpenWork:
    rows = _open_rows(db, room)
    return OpenWork((message, str(name)) for seq, name in rows if (message := log.read(seq)))


def unanswered(db: Connection, room: Room, which: Which) -> list[Unanswered]:
    rows: list[tuple[object, ...]] = []
    for name in which.of:
        rows += db.execute(f"{_UNANSWERED} room = ? AND name = ?", (room.id, name))
    written = f"{_UNANSWERED} room = ? AND author = ? AND at > ?"
    for author in which.by:
        rows += db.execute(written, (room.id, author, which.since))
    for name, seq in which.exactly:
        rows += db.execute(f"{_UNANSWERED} (room, name, seq) = (?, ?, ?)", (room.id, name, seq))
    return list(map(Unanswered._make, rows))


def stamps(db: Connection) -> dict[str, int | None]:
    return dict(db.execute("SELECT name, stamp FROM rooms"))


def open_work_if_unchanged(
    db: Connection, logs: Sequence[RoomLog]
) -> list[tuple[RoomLog, int, OpenWork]]:
    db.execute("BEGIN")
    found = []
    for log in logs:
        room, stamp = _stored(db, log.room), log.stamp()
        if stamp and stamp == room.stamp and not _has_a_repaired_file(db, room, log):
            found.append((log, stamp, open_work(db, log, room)))
    return found


def _selecting(room: Room, wanted: Selection, slots: range) -> tuple[str, list[object]]:
    """Build a query for the `seq` of the selected messages, with its arguments."""
    one_tag = "SELECT seq FROM tags WHERE room = ? AND tag = ? AND seq >= ? AND seq < ?"
    query = " UNION ".join([one_tag] * len(wanted.any_of))
    query = " EXCEPT ".join([query, *[one_tag] * len(wanted.none_of)])
    every_tag = wanted.any_of + wanted.none_of
    return query, [each for tag in every_tag for each in (room.id, tag, slots.start, slots.stop)]


def select(db: Connection, room: Room, wanted: Selection, slots: range) -> list[int]:
    query, arguments = _selecting(room, wanted, slots)
    return [int(seq) for (seq,) in db.execute(f"{query} ORDER BY seq", arguments)]


def tags_starting_with(
    db: Connection, room: Room, prefix: str, slots: range
) -> list[tuple[str, int]]:
    query = (
        "SELECT tag, seq FROM tags WHERE room = ? AND tag >= ? AND tag < ? AND seq >= ? AND seq < ?"
    )
    rows = db.execute(query, (room.id, prefix, f"{prefix}\x7f", slots.start, slots.stop))
    return [(str(tag), int(seq)) for tag, seq in rows]


def count(db: Connection, room: Room, wanted: Selection, slots: range) -> int:
    if wanted.any_of == (ANY,) and len(wanted.none_of) == 1:  # Two counts are quicker than a merge.
        every, left_out = Selection(), Selection(wanted.none_of)
        return count(db, room, every, slots) - count(db, room, left_out, slots)
    query, arguments = _selecting(room, wanted, slots)
    return int(db.execute(f"SELECT count(*) FROM ({query} ORDER BY seq)", arguments).fetchone()[0])


def containing(db: Connection, room: Room, words: list[str], slots: range) -> list[int]:
    """Return the `seq` of each message whose searchable text contains all the `words`."""
    has_each = " AND ".join(["instr(text, ?)"] * len(words))
    query = f"SELECT seq FROM messages WHERE room = ? AND seq >= ? AND seq < ? AND {has_each}"
    encoded = [word.encode(errors="surrogatepass") for word in words]
    return [int(seq) for (seq,) in db.execute(query, [room.id, slots.start, slots.stop, *encoded])]
