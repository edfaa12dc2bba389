"""A folder from 0.2.0 may still hold that release's index, `messages.sqlite`."""

import sqlite3
from contextlib import closing

from agent_rooms.store import database, index
from tests.store.talk import chat, check


def test_removing_messages_removes_their_index_since_it_holds_the_text(base):
    chat(base, 140, text="bygone")
    theirs = base.path / "index" / "messages.sqlite"
    theirs.parent.mkdir()
    with closing(sqlite3.connect(theirs)) as db:
        db.executescript("CREATE TABLE texts (text); INSERT INTO texts VALUES ('bygone')")
    check(base)
    index.forget(base)
    assert list(theirs.parent.iterdir()) == [database.path_of(base)]
