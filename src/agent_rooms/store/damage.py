"""Finding the damaged and misnamed files that readers skip.

Readers mark each damaged file that they find (`Base.report_damage`), so the inbox checks only the
marked files. `doctor` checks them all.
"""

from collections.abc import Iterator
from pathlib import Path

from agent_rooms.common.errors import UserError
from agent_rooms.messages.names import is_name, is_room
from agent_rooms.rooms import pins
from agent_rooms.session import agent_records
from agent_rooms.store.base import Base, names_in
from agent_rooms.store.room import RoomLog, is_message_file


def find_damage(base: Base) -> Iterator[tuple[Path, str]]:
    """Yield each file or folder that readers skip, with what is wrong with it."""
    for name in _visible(base.agents):
        if name.endswith(".json") and is_name(name.removesuffix(".json")):
            yield from _check(base, base.agents / name)
        else:
            yield base.agents / name, "not named like an agent record"
    for room in pins.rooms(base):
        yield from _check(base, base.pins / f"{room}.json")
    for room in _visible(base.rooms):
        folder = RoomLog(base, room)
        if not is_room(room) or not folder.exists():
            yield folder.path, "not a folder with a valid, lower-case room name"
            continue
        for name in _visible(folder.path):
            if is_message_file(name):
                yield from _check(base, folder.path / name)
            else:
                yield folder.path / name, "not named like a message"


def reported(base: Base) -> Iterator[tuple[Path, str]]:
    """Yield the marked files that are still damaged."""
    for pattern in ("agents/*.json", "pins/*.json", "rooms/*/*.json"):
        for marker in sorted(base.damaged.glob(pattern)):
            yield from _check(base, base.path / marker.relative_to(base.damaged))


def saved_agent_records(base: Base) -> list[Path]:
    """List the damaged agent records that were kept when their names were registered again."""
    return sorted(base.damaged.glob("agents/*.json.*"))


def _visible(folder: Path) -> list[str]:
    return sorted(name for name in names_in(folder) if not name.startswith("."))


def _check(base: Base, path: Path) -> Iterator[tuple[Path, str]]:
    try:
        if path.parent == base.agents:
            agent_records.load(base, path.stem)
        elif path.parent == base.pins:
            pins.load(base, path.stem)
        else:
            RoomLog(base, path.parent.name).load(path.name, remember=False)
    except UserError as damage:
        base.report_damage(path, str(damage))
        yield path, str(damage)
