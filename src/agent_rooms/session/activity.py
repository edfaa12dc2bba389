"""Reads and writes `activity/<name>.json`, which says what a live agent is doing.

It is separate from the agent record, in a folder that no session watches.

Hooks report most changes, but not a granted permission. So the host's own status file takes
precedence whenever it can be read.
"""

from contextlib import suppress

from attrs import field, frozen

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.common.times import END_OF_TIME
from agent_rooms.session import locks
from agent_rooms.session.agent_state import ActivityRecord
from agent_rooms.session.failure import AFTER_A_RESET
from agent_rooms.session.views import Activity
from agent_rooms.store.base import Base, read_cached, read_value, to_json

# Maps the host's status to our state. `shell` means that a command is running in the background,
# and `waiting` that a dialog of any kind is open.
_REPORTED_STATES = {"busy": "working", "idle": "idle", "shell": "idle", "waiting": "blocked"}


@frozen
class _StatusFile:
    status: str
    milliseconds: int = field(metadata={"key": "statusUpdatedAt"})


def write(base: Base, name: str, record: ActivityRecord) -> None:
    base.overwrite(base.activity / f"{name}.json", to_json(record))


def read(base: Base, name: str, pid: int) -> ActivityRecord:
    """Return what the server `pid` recorded, ignoring a record left by an earlier one."""
    record = read_last(base, name)
    return record if record.pid == pid else ActivityRecord(pid=pid)


def read_last(base: Base, name: str) -> ActivityRecord:
    record = None
    with suppress(UserError):
        record = read_cached(f"{base.activity}/{name}.json", _parse)
    return record or ActivityRecord(pid=0)


def _parse(path: str) -> ActivityRecord | None:
    return read_value(ActivityRecord, path)


def woken_by_a_wait(base: Base, name: str, record: ActivityRecord) -> ActivityRecord:
    """Add a wake-up by `agent-rooms wait`, of which the agent's server is not told."""
    woke_at = locks.woke_at(base, name)
    is_new = woke_at > max(record.since, record.woken_at, record.news_at)
    return record.woken(woke_at).got_news(woke_at) if is_new else record


def current(base: Base, name: str, pid: int) -> Activity | None:
    return reported_activity(read(base, name, pid))


def _status_file(record: ActivityRecord) -> _StatusFile | None:
    with suppress(UserError, ValueError):  # ValueError: the path is invalid.
        return read_value(_StatusFile, record.status_file) if record.status_file else None
    return None


def status_changed_at(record: ActivityRecord) -> int:
    """Return when the host's own status last changed, as when a dialog closed, or else 0."""
    return status_file.milliseconds * 1000 if (status_file := _status_file(record)) else 0


def _is_how_a_limit_shows(record: ActivityRecord, reported: str | None) -> bool:
    """A host at its limit is idle, or shows a dialog, which matters only after the reset."""
    if record.state != "limited":
        return False
    retry_at = record.failure.resets_at + AFTER_A_RESET if record.failure else 0
    return reported == "idle" or (reported == "blocked" and now() < retry_at)


def reported_activity(record: ActivityRecord) -> Activity | None:
    status_file = _status_file(record)
    reported = _REPORTED_STATES.get(status_file.status) if status_file else None
    agrees = reported == record.state or _is_how_a_limit_shows(record, reported)
    has_job = status_file is not None and status_file.status == "shell"
    if status_file and reported and not agrees:
        doing = Activity(reported, status_file.milliseconds * 1000, True, has_job)
    elif record.state:
        sure = reported is not None or record.state != "blocked"
        sure = sure if record.polled is None else record.polled
        doing = Activity(record.state, record.since, sure, has_job)
    else:
        return None
    return doing if 0 <= doing.since < END_OF_TIME else None
