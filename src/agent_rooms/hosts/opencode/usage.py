"""Reads the usage of each model request from OpenCode's SQLite database, even if it has exited.

Both versions store one message for each request, and a subagent has a session of its own. The
format is internal to the host. Whatever does not look as expected makes the cost unknown.
"""

import json
import math
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from glob import escape, glob
from pathlib import Path
from typing import Any, NamedTuple

from attrs import Factory, astuple, define, evolve

from agent_rooms.common.convert import Data, dump, load
from agent_rooms.common.errors import UserError
from agent_rooms.usage.requests import KEPT_CONVERSATIONS, MALFORMED, Reading, Request, Tokens
from agent_rooms.usage.requests import token_count as count

_MESSAGES_AT_ONCE = 50
_MILLISECOND = 1000
# Only these leave the database, so no text of a conversation is read.
_FIELDS = (
    *("tokens", "cost", "finish", "status", "time.completed"),
    *("model.id", "model.providerID", "modelID", "providerID"),
)


class _Schema(NamedTuple):
    sessions: str
    messages: str
    is_a_request: str
    # Whether a session's totals include requests that have no message, such as that for its title.
    has_other_requests: bool


_SCHEMAS = (
    _Schema("session", "message", "json_extract(data, '$.role') = 'assistant'", False),
    _Schema("session_v2", "session_message", "+type IN ('assistant', 'compaction')", True),
)


@define
class _Session:
    # The last message that was read: when it was created, in milliseconds, and its id.
    time: int = 0
    id: str = ""
    # The sums of what has been read.
    tokens: Tokens = Factory(Tokens)
    cost: float = 0.0


@define
class _Conversation:
    database: str
    # Its requests up to this time have been counted before.
    since: int = 0
    sessions: dict[str, _Session] = Factory(dict)


@define
class _Position:
    # By the id of the main session, with the current one last.
    conversations: dict[str, _Conversation] = Factory(dict)
    # The time of the newest request in the conversations that are no longer listed.
    forgotten: int = 0


def read(program: str, environ: Mapping[str, str], stored: Data, mains: Sequence[str]) -> Reading:
    """`mains` has the sessions that are known to act for the agent, with the current one last."""
    position = load(_Position, stored)
    conversations = position.conversations
    for main in mains[-KEPT_CONVERSATIONS:]:
        if main in conversations:
            conversations[main] = conversations.pop(main)
        elif database := _database_with(program, environ, main):
            conversations[main] = _Conversation(database, position.forgotten)
    reader, missing = _Reader(), set(mains[-1:])
    for main, conversation in conversations.items():
        if os.path.exists(conversation.database):
            missing.discard(main)
            with _opened(conversation.database) as db:
                if schema := _schema_with(db, main):  # The user may have deleted it.
                    reader.read(db, schema, main, conversation)
    while len(conversations) > KEPT_CONVERSATIONS and not reader.has_more:
        sessions = conversations.pop(next(iter(conversations))).sessions.values()
        position.forgotten = max([position.forgotten, *(s.time * _MILLISECOND for s in sessions)])
    return Reading(
        requests=tuple(reader.found),
        position=dump(position),
        has_more=reader.has_more,
        problem="its session is not in its host's database" if missing else "",
        loss=reader.loss,
    )


def _database_with(program: str, environ: Mapping[str, str], session: str) -> str:
    """Each release channel has its own database, unless `OPENCODE_DB` names one."""
    data = environ.get("XDG_DATA_HOME") or f"{environ.get('HOME', '')}/.local/share"
    pattern = escape(environ.get(f"{program.upper()}_DB", "")) or f"{program}*.db"
    for path in sorted(glob(os.path.join(escape(data), program, pattern)), key=_last_written):
        with _opened(path) as db:
            if _schema_with(db, session):
                return path
    return ""


def _last_written(path: str) -> float:
    """Sort the database in use before any copy of it."""
    return -max(os.path.getmtime(each) for each in (path, f"{path}-wal") if os.path.exists(each))


@contextmanager
def _opened(path: str) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?mode=ro", uri=True)) as db:
            db.execute("BEGIN")  # A session's totals must be those of the messages that are read.
            yield db
    except (sqlite3.Error, *MALFORMED) as error:
        raise UserError(f"its host's database cannot be read ({error})") from error


def _schema_with(db: sqlite3.Connection, session: str) -> _Schema | None:
    """Version 2 imports the sessions of version 1, so prefer the one that used it last."""
    tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    used = [
        (time, schema)
        for schema in _SCHEMAS
        if schema.sessions in tables
        for (time,) in db.execute(
            f"SELECT time_updated FROM {schema.sessions} WHERE id = ?", [session]
        )
    ]
    return max(used)[1] if used else None


class _Reader:
    """Collects one reading."""

    def __init__(self) -> None:
        self.found: list[Request] = []
        self.has_more = False
        self.loss = ""

    def read(
        self, db: sqlite3.Connection, schema: _Schema, main: str, conversation: _Conversation
    ) -> None:
        family = db.execute(
            f"""WITH RECURSIVE family(id) AS (
                SELECT ? UNION
                SELECT s.id FROM {schema.sessions} s JOIN family f ON parent_id = f.id
            )
            SELECT id, time_created, model, cost, tokens_input, tokens_output + tokens_reasoning,
                tokens_cache_read, tokens_cache_write
            FROM family JOIN {schema.sessions} USING (id)""",
            [main],
        )
        for id, created, model_json, cost, *totals in family.fetchall():
            if len(self.found) >= _MESSAGES_AT_ONCE:
                self.has_more = True
            if self.has_more:
                return
            # A fork begins with copies of older messages.
            session = conversation.sessions.setdefault(id, _Session(time=created))
            model = json.loads(model_json or "{}")
            usual = Request(
                time=0,
                conversation=main,
                model=str(model.get("id", "")),
                provider=str(model.get("providerID", "")),
                tokens=Tokens(),
            )
            requests, is_at_rest = self._new_messages(db, schema, id, session, usual)
            rest = Tokens(*map(count, totals)) - session.tokens
            if schema.has_other_requests and is_at_rest and min(astuple(rest)) >= 0 < rest.total:
                requests.append(_note(session, usual, rest, round(cost - session.cost, 12)))
            self.found += (request for request in requests if request.time > conversation.since)

    def _new_messages(
        self, db: sqlite3.Connection, schema: _Schema, id: str, session: _Session, usual: Request
    ) -> tuple[list[Request], bool]:
        """Return a session's next requests, and whether it has no others, even unfinished."""
        paths = ", ".join(f"'$.{field}'" for field in _FIELDS)
        rows = db.execute(
            f"""SELECT time_created, id, json_extract(data, {paths}) FROM {schema.messages}
            WHERE session_id = ? AND (time_created, id) > (?, ?) AND {schema.is_a_request}
            ORDER BY time_created, id LIMIT {_MESSAGES_AT_ONCE}""",
            [id, session.time, session.id],
        ).fetchall()
        self.has_more = len(rows) == _MESSAGES_AT_ONCE
        requests: list[Request] = []
        for row in rows:
            message = dict(zip(_FIELDS, json.loads(row[2]), strict=True))
            has_ended = message["time.completed"] or message["status"] in ("completed", "failed")
            if not has_ended and row is rows[-1]:  # An earlier one was cut off by a kill.
                return requests, False
            session.time, session.id = row[:2]
            try:
                tokens, cost = _tokens_in(message["tokens"]), message["cost"] or 0
                if not (0 <= cost < math.inf) or (message["finish"] == "stop" and not tokens.total):
                    raise ValueError("no usage")
            except MALFORMED:
                self.loss = "its host has not recorded the usage of one of its requests"
                continue
            named = evolve(
                usual,
                model=str(message["model.id"] or message["modelID"] or usual.model),
                provider=str(
                    message["model.providerID"] or message["providerID"] or usual.provider
                ),
            )
            if tokens.total or cost:
                requests.append(_note(session, named, tokens, cost))
        return requests, not self.has_more


def _note(session: _Session, request: Request, tokens: Tokens, cost: float) -> Request:
    """Add to a session's sums. OpenCode gives a cost of 0 for a model that it has no price for."""
    session.tokens += tokens
    session.cost += cost
    stated = float(cost) if cost > 0 else None
    return evolve(request, time=session.time * _MILLISECOND, tokens=tokens, cost=stated)


def _tokens_in(tokens: Any) -> Tokens:
    """OpenCode's counts do not overlap. A request that was interrupted or failed has none."""
    if tokens is None:
        return Tokens()
    output = count(tokens["output"]) + count(tokens["reasoning"])
    cache = tokens["cache"]
    return Tokens(count(tokens["input"]), output, count(cache["read"]), count(cache["write"]))
