"""This module archives and deletes a room's messages while the room is in use.

Before the newest message is removed, a `.removed-<seq>-<at>` marker records the room's head. So no
`seq` is used again, even if the removal is cut short.
"""

import os
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from agent_rooms.core import times
from agent_rooms.core.messages.message import Message
from agent_rooms.store.base import Base, make_folder, now, remove
from agent_rooms.store.room import Head, RoomLog, slot_name


def archive(base: Base, room: str) -> int:
    """Move every message under `archive/`, and return how many there were."""
    listing = (folder := RoomLog(base, room)).listing()
    names = [*listing.legacy, *map(slot_name, listing.slots)]
    if not names:
        return 0
    _mark_removed(folder, folder.path, folder.head())
    remove(folder.path / ".bound")  # Otherwise a file that is moved back could pass for the head.
    target = base.archive / room / f"{times.moment(now()):%Y%m%dT%H%M%S.%fZ}"
    base.insist(lambda: make_folder(target))
    moved = 0
    for name in names:
        with suppress(FileNotFoundError):
            os.rename(folder.path / name, target / name)
            moved += 1
    return moved


def size(base: Base, room: str) -> int:
    listing = RoomLog(base, room).listing()
    return len(listing.slots) + len(listing.legacy)


def older_than(
    base: Base, room: str, cutoff: int, tasks: Container[int | None] = ()
) -> Iterator[str]:
    """Yield the names of the files at the start of a room that were sent before `cutoff`.

    The tasks whose `seq` is in `tasks` are spared, and so are their steps.
    """
    old = takewhile(lambda message: message.time < cutoff, RoomLog(base, room).oldest_first())
    return (file_name(message) for message in old if not _is_part_of(tasks, message))


def _is_part_of(tasks: Container[int | None], message: Message) -> bool:
    """Say whether a message is one of these tasks, or a step of one."""
    return message.seq in tasks or (bool(message.step) and message.reply_to in tasks)


def file_name(message: Message) -> str:
    """Return the name of a message's file. The Node program's have no `seq`, and go by their id."""
    return slot_name(message.seq) if message.seq else f"{message.id}.json"


def delete(base: Base, room: str, names: list[str]) -> Iterator[str]:
    """Delete what `older_than` found, yielding each name as it goes."""
    folder = RoomLog(base, room)
    for name in names:
        # The marker is written just before the last deletion, when even a full disk has space.
        if name == names[-1] and folder.exists():
            if name == slot_name((head := folder.head()).seq):
                # A reader searching down from the bound would take a spared task for the head.
                remove(folder.path / ".bound")
            _mark_removed(folder, folder.path, head)
        remove(folder.path / name)
        yield name


def remove_if_empty(base: Base, room: str) -> bool:
    """Remove a room's folder, unless it holds a message or its head cannot be kept."""
    listing = (folder := RoomLog(base, room)).listing()
    if listing.slots or listing.legacy:
        return False
    with suppress(OSError):
        if listing.removed:
            make_folder(folder.remains)
            _mark_removed(folder, folder.remains, max(listing.removed))
        for own in (*folder.path.glob(".removed-*"), folder.path / ".bound"):
            remove(own)
        folder.path.rmdir()
    return not folder.exists()


def _mark_removed(folder: RoomLog, where: Path, head: Head) -> None:
    """Write the marker for `head` in the folder `where`, and delete those that it replaces."""

    def marker(mark: Head) -> Path:
        return where / f".removed-{mark.seq}-{mark.at}"

    folder.base.insist(lambda: marker(head).touch(0o600))
    for earlier in folder.listing().removed:
        if earlier < head:
            remove(marker(earlier))
