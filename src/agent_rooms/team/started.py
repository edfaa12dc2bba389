"""`started/<name>.json`: the agents that `start` and `up` have launched.

A record outlives its agent, since it holds the arguments for restarting it.
"""

from pathlib import Path

from attrs import field, frozen

from agent_rooms.common.errors import UserError
from agent_rooms.messages.names import is_name
from agent_rooms.store.base import Base, log_damage, make_folder, names_in, read_value, to_json
from agent_rooms.store.flock import FileLock, is_locked
from agent_rooms.team.restart_limits import Restart


@frozen(kw_only=True)
class Pane:
    """A tmux pane that `start` opened. Its id and pid can be reused, but its `mark` cannot."""

    socket: str
    id: str
    pid: int
    # A random token, also set as an option on the pane.
    mark: str


# In the record of an agent whose worktree was made, but whose host has never come up.
NO_PANE = Pane(socket="", id="", pid=0, mark="")


@frozen(kw_only=True)
class Started:
    name: str
    host: str
    folder: str
    # The main repository that holds `folder`, or else the folder itself.
    project: str
    arguments: tuple[str, ...] = ()
    # The id of the conversation that was begun or resumed, if that is known.
    conversation: str = ""
    # Identifies the folder in which the host kept that conversation. Empty if that is not known.
    store: str = ""
    # By store, each conversation that was left behind when the agent was started with another.
    elsewhere: dict[str, str] = field(factory=dict)
    # The worktree's folder and the branch, if any `start` of this agent created them.
    made_worktree: str = ""
    made_branch: str = ""
    pane: Pane
    # When `down` ended it.
    ended_at: int = 0
    # Whether the user ran `down`, and so needs no alert that the agent is offline.
    ended_by_user: bool = False
    # When its host last crashed.
    crashed_at: int = 0
    # Why it was not restarted after that crash although it had work, as sentences for the user.
    not_restarted: str = ""
    # Whether that is because the host was run again, and waits for the user in its window.
    restart_is_waiting: bool = False
    # Its restarts since the last `start` or `up`, as far as they can count towards a limit.
    restarts: tuple[Restart, ...] = ()
    # Whether `start` has yet to see it come up.
    is_starting: bool = False


def path_of(base: Base, name: str) -> Path:
    return base.path / "started" / f"{name}.json"


def read(base: Base, name: str) -> Started | None:
    try:
        return read_value(Started, f"{base.path}/started/{name}.json")
    except UserError as damage:
        log_damage(str(path_of(base, name)), str(damage))
        return None


def read_all(base: Base) -> list[Started]:
    names = sorted(name.removesuffix(".json") for name in names_in(base.path / "started"))
    return [record for name in filter(is_name, names) if (record := read(base, name))]


def write(base: Base, record: Started) -> None:
    base.retry_if_disk_full(lambda: base.replace(path_of(base, record.name), to_json(record)))


def was_ended(base: Base, name: str, since: int) -> bool:
    record = read(base, name)
    return record is not None and record.ended_at > since


def lock(base: Base) -> FileLock:
    """Open the lock that lets one command at a time start or end agents."""
    base.retry_if_disk_full(lambda: make_folder(base.path / "started"))
    return base.retry_if_disk_full(lambda: FileLock(base.path / "started" / ".lock"))


def is_being_changed(base: Base) -> bool:
    """Return True while a command holds `lock`."""
    return is_locked(base.path / "started" / ".lock")
