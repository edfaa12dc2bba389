"""Sessions of 0.2.0 keep an index of their own, `messages.sqlite`, beside ours.

`scripts/mix` checks the same with the release itself.
"""

import sqlite3
from contextlib import closing

import pytest

from agent_rooms.queries import database, index
from tests.queries.talk import chat, check


def version_of(path):
    return path.stat().st_ino, path.stat().st_mtime_ns, path.read_bytes()


@pytest.fixture
def theirs(base):
    chat(base, 140, text="bygone")
    (base.path / "index").mkdir()
    path = base.path / "index" / "messages.sqlite"
    with closing(sqlite3.connect(path)) as db:
        db.executescript("CREATE TABLE texts (text); INSERT INTO texts VALUES ('bygone')")
    return path


def test_reading_leaves_their_index_alone_even_when_ours_is_thrown_away(base, theirs):
    before = version_of(theirs)
    check(base)
    database.path_of(base).write_bytes(b"garbage" * 1000)
    check(base)
    assert version_of(theirs) == before


def test_their_lock_does_not_hold_up_our_build(base, theirs):
    with closing(sqlite3.connect(theirs, isolation_level=None)) as frozen:
        frozen.executescript("BEGIN EXCLUSIVE; DELETE FROM texts")
        check(base)
    assert b"bygone" in database.path_of(base).read_bytes()


def test_removing_messages_removes_their_index_since_it_holds_the_text(base, theirs):
    check(base)
    index.forget(base)
    assert list(theirs.parent.iterdir()) == [database.path_of(base)]
