"""Reads and writes the agent records in `agents/`.

Only the process that holds a name's lock writes or removes its record.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, reduce
from pathlib import Path

from attrs import evolve

from agent_rooms.clock import now
from agent_rooms.common import convert, times
from agent_rooms.common.errors import UserError
from agent_rooms.messages.names import is_name, is_room, parse_room, parties
from agent_rooms.session import locks, membership_changes
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store import old_formats
from agent_rooms.store.base import (
    Base,
    make_folder,
    names_in,
    read_cached,
    read_json,
    remove,
    to_json,
)
from agent_rooms.team import started
from agent_rooms.usage import records as usage_records

# Beyond this many lookups, listing the folder is cheaper.
_FEW_NAMES = 100


def path_of(base: Base, name: str) -> Path:
    return base.agents / f"{name}.json"


def load(base: Base, name: str) -> AgentRecord | None:
    """Read a record as stored. Return None if there is no file. Raise `UserError` if damaged."""
    return read_cached(f"{base.agents}/{name}.json", _parse)


def _parse(path: str) -> AgentRecord | None:
    if (data := read_json(path)) is None:
        return None
    record = convert.load(AgentRecord, old_formats.agent_file(data, _written(path)))
    if not 0 <= record.status_at < times.END_OF_TIME:
        raise UserError("statusAt is not a time")
    if not all(position.is_sound for position in record.positions.values()):
        raise UserError("the marks of a read position are not ascending pairs")
    rooms = []
    for typed in record.rooms:
        with suppress(UserError):
            rooms.append(parse_room(typed, None))
    return evolve(
        record,
        name=os.path.basename(path).removesuffix(".json"),
        rooms=tuple(room for room in dict.fromkeys(rooms) if not parties(room)),
        positions={room: position for room, position in record.positions.items() if is_room(room)},
    )


def _written(path: str | Path) -> int:
    try:
        return os.stat(path).st_mtime_ns // 1000
    except FileNotFoundError:
        return 0


def read(base: Base, name: str) -> AgentRecord | None:
    """Read a record with pending membership changes applied. Log a damaged one and return None."""
    try:
        record = load(base, name)
    except UserError as damage:
        base.report_damage(path_of(base, name), str(damage))
        return None
    return record and reduce(
        AgentRecord.after_change, membership_changes.pending(base, name).values(), record
    )


def set_aside_if_damaged(base: Base, name: str) -> bool:
    """Keep a damaged record under `damaged/`, before a new session overwrites it."""
    try:
        load(base, name)
    except UserError:
        make_folder(folder := base.damaged / "agents")
        os.link(path_of(base, name), folder / f"{name}.json.{now()}")
        return True
    return False


def write(base: Base, record: AgentRecord) -> None:
    base.replace(path_of(base, record.name), to_json(record))


def _stems(folder: Path, suffix: str) -> set[str]:
    return {name.removesuffix(suffix) for name in names_in(folder) if name.endswith(suffix)}


def known_names(base: Base) -> set[str]:
    """Return the names that have a record, and live ones whose record a reset has deleted."""
    names = _stems(base.agents, ".json")
    without_record = _stems(base.locks, ".lock") - names
    names.update(name for name in without_record if locks.is_held(base, name))
    return set(filter(is_name, names))


class Registered:
    """Answers `name in known_names(base)`, without listing a folder for the first 100 lookups."""

    def __init__(self, base: Base) -> None:
        self._base = base
        self._asked = 0

    @cached_property
    def _listed(self) -> set[str]:
        return known_names(self._base)

    def __contains__(self, name: object) -> bool:
        self._asked += 1
        if self._asked > _FEW_NAMES:
            return name in self._listed
        if not isinstance(name, str) or not is_name(name):
            return False
        has_record = os.access(f"{self._base.agents}/{name}.json", os.F_OK)
        return has_record or locks.is_held(self._base, name)


def live_names(base: Base) -> Iterator[str]:
    return (name for name in sorted(_stems(base.locks, ".lock")) if locks.is_held(base, name))


def read_live(base: Base) -> Iterator[AgentRecord]:
    return filter(None, (read(base, name) for name in live_names(base)))


def read_all(base: Base) -> list[AgentRecord]:
    return [record for name in sorted(known_names(base)) if (record := read(base, name))]


def read_stopped(base: Base) -> list[AgentRecord]:
    """Read the records that may have a stop. Parsing all the others would slow every `inbox`."""
    names = sorted(filter(is_name, _stems(base.agents, ".json")))
    likely = (n for n in names if read_cached(f"{base.agents}/{n}.json", _may_have_a_stop))
    return [record for name in likely if (record := read(base, name))]


def _may_have_a_stop(path: str) -> bool:
    try:
        data = read_json(path)
    except UserError:
        return True  # Reading it in full reports the damage.
    return data is not None and old_formats.has_a_stop(data)


def last_active(base: Base, name: str) -> int:
    return max(_written(path_of(base, name)), _written(base.activity / f"{name}.json"))


def unused_since(base: Base, cutoff: int) -> list[str]:
    names = []
    for name in sorted(known_names(base)):
        with suppress(FileNotFoundError):
            old = path_of(base, name).stat().st_mtime_ns // 1000 < cutoff
            if old and not locks.is_held(base, name):
                names.append(name)
    return names


def forget(base: Base, name: str) -> bool:
    """Remove an offline agent. Return False if it has come back."""
    lock = locks.try_lock(base, name)
    if lock is None:
        return False
    try:
        remove(path_of(base, name))
        remove(base.activity / f"{name}.json")
        remove(base.progress / f"{name}.json")
        usage_records.forget_totals(base, name)
        remove(base.checks / "starts" / f"{name}.json")
        remove(started.path_of(base, name))
        membership_changes.clear(base, membership_changes.pending(base, name))
    finally:
        lock.delete()
    return True
