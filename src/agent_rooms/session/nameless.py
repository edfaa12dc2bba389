"""Records live sessions that could not get their name, for `doctor` to report.

Each writes `nameless/<pid>-<key>.json`, where the key distinguishes the sessions of one server, and
removes it on getting a name or exiting. A killed session cannot, so a file counts only while its
process is running.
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
    # When the process began, to detect a reused pid.
    started: int | None


def record(base: Base, key: str, name: str, project: str, why: str) -> None:
    """Record that a session wanted `name`, and delete the files of dead sessions."""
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
