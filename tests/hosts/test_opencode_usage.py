"""Usage from OpenCode's database. The columns and messages are those of 1.19.5 and 2.2.5."""

import json
import sqlite3
from contextlib import closing

import pytest

from agent_rooms.common.errors import UserError
from agent_rooms.hosts.opencode.wake import OpenCode
from agent_rooms.usage.requests import Tokens
from tests.hosts.test_codex_usage import read_all

both = pytest.mark.parametrize("version", [1, 2])
TOKENS = {"input": 700, "output": 30, "reasoning": 20, "cache": {"read": 300, "write": 9}}
EACH = Tokens(700, 50, 300, 9)
TOTALS = {"input": 700, "output": 30, "reasoning": 20, "cache_read": 300, "cache_write": 9}


class Database:
    def __init__(self, world, version):
        self.version, self.time = version, 1000
        self.path = world.home / ".local/share/opencode/opencode.db"
        self.path.parent.mkdir(parents=True)
        names = ("session", "message") if version == 1 else ("session_v2", "session_message")
        self.sessions, self.messages = names
        totals = ", ".join(f"tokens_{kind} DEFAULT 0" for kind in TOTALS)
        columns = f"id, parent_id, time_created, time_updated, model, cost DEFAULT 0, {totals}"
        self.run(f"CREATE TABLE {self.sessions} ({columns})")
        self.run(
            f"CREATE TABLE {self.messages} (id PRIMARY KEY, session_id, type, time_created, data)"
        )

    def run(self, statement, *values):
        with closing(sqlite3.connect(self.path)) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute(statement, values)

    def session(self, id, parent=None):
        columns = "id, parent_id, time_created, time_updated"
        self.run(
            f"INSERT INTO {self.sessions} ({columns}) VALUES (?, ?, ?, 0)", id, parent, self.time
        )

    def message(self, session, at=None, **data):
        """Add or replace the message of a time."""
        self.time += 1
        if self.version == 1:
            data |= {"role": "assistant", "modelID": "m", "providerID": "p"}
        else:
            data |= {"model": {"id": "m", "providerID": "p"}}
        row = (
            f"{session}-{at or self.time}",
            session,
            "assistant",
            at or self.time,
            json.dumps(data),
        )
        self.run(f"REPLACE INTO {self.messages} VALUES (?, ?, ?, ?, ?)", *row)

    def add_to_totals(self, session, cost):
        sums = ", ".join(f"tokens_{kind} = tokens_{kind} + {n}" for kind, n in TOTALS.items())
        self.run(f"UPDATE {self.sessions} SET cost = cost + ?, {sums} WHERE id = ?", cost, session)

    def request(self, session, at=None, cost=0.5):
        self.message(session, at, time={"completed": 1}, finish="stop", tokens=TOKENS, cost=cost)
        self.add_to_totals(session, cost)


async def read(world, position, session="main"):
    """Each reading is that of a new server."""
    host = OpenCode(world.environment())
    host.session = session
    host.called({})
    return await read_all(host, position)


@both
async def test_each_request_of_a_session_and_its_subagents_is_returned_once(world, version):
    db, position = Database(world, version), {}
    for id, parent in (("main", None), ("child", "main"), ("below", "child"), ("other", None)):
        db.session(id, parent)
        db.request(id)
    for _ in range(60):
        db.request("main")
    requests, wrong = await read(world, position)
    assert (len({request.time for request in requests}), len(requests), wrong) == (63, 63, "")
    assert {(r.tokens, r.cost, r.provider, r.model) for r in requests} == {(EACH, 0.5, "p", "m")}
    assert await read(world, position) == ([], "")

    db.session("fork")
    db.message("fork", 1001, time={"completed": 1}, tokens=TOKENS, cost=0.5)
    db.request("fork", cost=0)
    db.request("main")
    assert [each.cost for each in (await read(world, position, "fork"))[0]] == [0.5, None]


@both
async def test_a_running_request_is_awaited_and_one_that_was_killed_is_not(world, version):
    db, position = Database(world, version), {}
    db.session("main")
    db.message("main", 2000)
    assert await read(world, position) == ([], "")
    db.request("main", 2000)
    db.message("main", 2001)
    db.request("main", 2002)
    assert [each.time for each in (await read(world, position))[0]] == [2000_000, 2002_000]


async def test_version_2_counts_a_title_which_has_no_message(world):
    db, position = Database(world, 2), {}
    db.session("main")
    db.add_to_totals("main", 0.25)
    db.request("main")
    assert [each.cost for each in (await read(world, position))[0]] == [0.5, 0.25]
    assert await read(world, position) == ([], "")


@both
async def test_what_cannot_be_counted_is_said_and_no_session_yet_is_fine(world, version):
    not_called = OpenCode(world.environment(AGENT_ROOMS_RESUMED="deleted"))
    assert await read_all(not_called, {}) == ([], "")
    with pytest.raises(UserError, match="plugin is missing"):
        await read(world, {}, "")
    assert "not in its host's database" in (await read(world, {}))[1]
    db, position = Database(world, version), {}
    db.session("main")
    for data in ({"finish": "stop"}, {"tokens": {"in": 1}}, {"tokens": TOKENS, "cost": "1"}):
        db.message("main", time={"completed": 1}, **data)
        assert "has not recorded" in (await read(world, position))[1]
    db.run(f"DROP TABLE {db.messages}")
    with pytest.raises(UserError, match="no such table"):
        await read(world, position)
