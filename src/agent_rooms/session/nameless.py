"""This module records live sessions that could not get their name, so that `doctor` can say so.

Each leaves `nameless/<pid>-<key>.json`, where the key tells apart the sessions of one server, and
removes it when it gets a name or ends. A session that is killed cannot, so a file counts only while
the process that wrote it is running.
"""

import os
from contextlib import suppress

from attrs import frozen

from agent_rooms.common.errors import UserError
from agent_rooms.session.liveness import start_of
from agent_rooms.store.base import Base, names_in, read_value, remove, to_json


@frozen(kw_only=True)
class NamelessSession:
    name: str
    project: str
    why: str
    pid: int
    # When the process began, which tells it from a later one with the same pid.
    started: int | None


def record(base: Base, key: str, name: str, project: str, why: str) -> None:
    """Say that a session wanted `name`, and sweep away what dead ones have left."""
    for file in set(names_in(base.nameless)) - _live_files(base).keys():
        remove(base.nameless / file)
    pid = os.getpid()
    session = NamelessSession(name=name, project=project, why=why, pid=pid, started=start_of(pid))
    base.replace(base.nameless / f"{pid}-{key}.json", to_json(session), durable=False)


def withdraw(base: Base, key: str) -> None:
    remove(base.nameless / f"{os.getpid()}-{key}.json")


def read_live(base: Base) -> list[NamelessSession]:
    return list(_live_files(base).values())


def _live_files(base: Base) -> dict[str, NamelessSession]:
    sessions = {}
    for file in sorted(names_in(base.nameless)):
        with suppress(UserError):
            session = read_value(NamelessSession, base.nameless / file)
            if session and session.started == start_of(session.pid):
                sessions[file] = session
    return sessions
