"""What each live agent is doing. It is apart from the badge, in a folder that no session watches.

Hooks tell of most changes, but of neither Esc nor a granted permission. So the file also names a
`witness`: the host's own record of its state, which has the last word while it can be read.
"""

from contextlib import suppress

from attrs import field, frozen

from agent_rooms.core.agents.views import Activity
from agent_rooms.core.errors import Refusal
from agent_rooms.core.times import END_OF_TIME
from agent_rooms.store.base import Base, pretty, read_value

# With `shell`, a command is running in the background. With `waiting`, any dialog is open.
_WITNESSED = {"busy": "working", "idle": "idle", "shell": "idle", "waiting": "blocked"}
# These end without a hook.
_FLEETING = ("working", "blocked")


@frozen(kw_only=True)
class Record:
    """`activity/<name>.json`. `edits` maps each file that was edited lately to when."""

    pid: int
    state: str | None = None
    since: int = 0
    witness: str = ""
    edits: dict[str, int] = field(factory=dict)


@frozen
class _Witness:
    status: str
    milliseconds: int = field(metadata={"key": "statusUpdatedAt"})


def write(base: Base, name: str, record: Record) -> None:
    base.replace(base.activity / f"{name}.json", pretty(record))


def read(base: Base, name: str, pid: int) -> Record:
    """What the server `pid` recorded. An earlier holder of the name does not count."""
    record = None
    with suppress(Refusal):
        record = read_value(Record, base.activity / f"{name}.json")
    return record if record and record.pid == pid else Record(pid=pid)


def current(base: Base, name: str, pid: int) -> Activity | None:
    record, witness = read(base, name, pid), None
    with suppress(Refusal, ValueError):  # The second: its path is no path.
        witness = read_value(_Witness, record.witness) if record.witness else None
    state = _WITNESSED.get(witness.status) if witness else None
    if witness and state and state != record.state and (state, record.state) != ("idle", "limited"):
        doing = Activity(state, witness.milliseconds * 1000, sure=True)
    elif record.state:
        doing = Activity(record.state, record.since, bool(state) or record.state not in _FLEETING)
    else:
        return None
    return doing if 0 <= doing.since < END_OF_TIME else None
