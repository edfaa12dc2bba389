"""Name locks. An agent is alive for as long as its session holds `locks/<name>.lock`.

An `agent-rooms wait` that can wake the agent holds `locks/<name>.wait`, and touches
`locks/<name>.woke` when it does.
"""

import time
from contextlib import suppress
from pathlib import Path

from agent_rooms.session.agent_record import AgentRecord, Reach
from agent_rooms.store.base import Base, make_folder
from agent_rooms.store.flock import FileLock, is_locked

_WOKEN_SECONDS = 5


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
    return "wait" if is_held(base, record.name, "wait") or _just_woke(base, record.name) else "pull"


def note_that_a_wait_woke(base: Base, name: str) -> None:
    """A wait may exit before the sender's report is made, and the agent is about to fetch more."""
    _path(base, name, "woke").touch(0o600)


def _just_woke(base: Base, name: str) -> bool:
    with suppress(OSError):
        return abs(time.time() - _path(base, name, "woke").stat().st_mtime) < _WOKEN_SECONDS
    return False
