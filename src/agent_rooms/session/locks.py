"""Name locks. An agent is alive for as long as its session holds `locks/<name>.lock`.

An `agent-rooms wait` that can wake the agent holds `locks/<name>.<pid>.wait`, with the pid of that
session's server. It sets the time of `locks/<name>.woke` when it does.
"""

import os
from contextlib import suppress
from pathlib import Path

from agent_rooms.clock import now
from agent_rooms.common.times import SECOND
from agent_rooms.session.agent_record import AgentRecord, Reach
from agent_rooms.store.base import Base, make_folder
from agent_rooms.store.flock import FileLock, is_locked

_JUST_WOKEN = 5 * SECOND


def _path(base: Base, name: str, kind: str) -> Path:
    return base.locks / f"{name}.{kind}"


def try_lock(base: Base, name: str, kind: str = "lock") -> FileLock | None:
    """Return None if the lock is held. Retry then, since `is_held` takes it for an instant."""
    make_folder(base.locks)
    try:
        lock = FileLock(_path(base, name, kind))
    except FileNotFoundError:
        return None
    if lock.try_acquire() and lock.is_in_place():
        return lock
    lock.release()
    return None


def is_held(base: Base, name: str, kind: str = "lock") -> bool:
    return is_locked(_path(base, name, kind))


def reach_of(base: Base, record: AgentRecord) -> Reach:
    """Return how a mention reaches a live agent now."""
    if record.needs_restart:
        return "pull"
    if record.reach != "pull":
        return record.reach
    # A wait may exit before the sender's report is made, and the agent is about to fetch more.
    is_waiting = is_held(base, record.name, wait_of(record))
    has_just_woken = abs(now() - woke_at(base, record.name)) < _JUST_WOKEN
    return "wait" if is_waiting or has_just_woken else "pull"


def wait_of(record: AgentRecord) -> str:
    """Return the kind of a wait's lock. One that an earlier session left behind wakes nobody."""
    return f"{record.pid}.wait"


def note_that_a_wait_woke(base: Base, name: str) -> None:
    (path := _path(base, name, "woke")).touch(0o600)
    os.utime(path, ns=(1000 * now(),) * 2)


def woke_at(base: Base, name: str) -> int:
    """Return when a wait last woke an agent, or 0."""
    with suppress(OSError):
        return os.stat(f"{base.locks}/{name}.woke").st_mtime_ns // 1000
    return 0
