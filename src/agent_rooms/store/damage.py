"""This module finds the damaged and misnamed files that readers skip."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.names import is_name, is_room
from agent_rooms.store import badges
from agent_rooms.store.base import Base, names_in
from agent_rooms.store.room import RoomLog, is_message_file


def find_damage(base: Base, newest: int | None = None) -> Iterator[tuple[Path, str]]:
    """Yield each file or folder that readers skip, with what is wrong with it.

    With `newest`, only that many of a room's messages are read, and the rest are judged by name.
    """
    for name in _visible(base.agents):
        if name.endswith(".json") and is_name(stem := name.removesuffix(".json")):
            yield from _check(base.agents / name, partial(badges.load, base, stem))
        else:
            yield base.agents / name, "not named like a badge"
    for room in _visible(base.rooms):
        folder = RoomLog(base, room)
        if not is_room(room) or not folder.exists():
            yield folder.path, "not a folder with a valid, lower-case room name"
            continue
        messages = []
        for name in _visible(folder.path):
            if is_message_file(name):
                messages.append(name)
            else:
                yield folder.path / name, "not named like a message"
        # Put the oldest first. The Node program's messages are older, and have longer names.
        messages.sort(key=len, reverse=True)
        for name in messages[-newest:] if newest else messages:
            yield from _check(folder.path / name, partial(folder.load, name))


def _visible(folder: Path) -> list[str]:
    return sorted(name for name in names_in(folder) if not name.startswith("."))


def _check(path: Path, load: Callable[[], object]) -> Iterator[tuple[Path, str]]:
    try:
        load()
    except Refusal as damage:
        yield path, str(damage)
