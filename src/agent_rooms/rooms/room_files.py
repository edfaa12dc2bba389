"""Archiving and deleting message files while the room is in use. `removal.py` chooses which.

Before the newest message is removed, a `.removed-<seq>-<at>` marker records the room's head, so no
`seq` is reused even if the removal is interrupted.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.messages.message import Message
from agent_rooms.store.base import Base, make_folder, remove, to_json
from agent_rooms.store.flock import FileLock
from agent_rooms.store.room import Head, RoomLog, slot_name
from agent_rooms.store.sync import sync

# Seconds that a removal or a reply waits for the room's lock.
LOCK_TIMEOUT = 60


def room_lock(base: Base, room: str) -> FileLock | None:
    """Open the lock on a room's folder, or return None if there is no folder.

    A removal holds it exclusively. Whoever adds to a thread shares it, so that the thread cannot
    be removed without the new message.
    """
    try:
        return FileLock(base.rooms / room, os.open(base.rooms / room, os.O_RDONLY))
    except (FileNotFoundError, NotADirectoryError):
        return None


def file_name(message: Message) -> str:
    return slot_name(message.seq) if message.seq else f"{message.id}.json"


def file_names(base: Base, room: str) -> list[str]:
    """List a room's message files, oldest first, including any that are damaged."""
    listing = RoomLog(base, room).listing()
    return [*listing.legacy, *map(slot_name, listing.slots)]


def rewrite(base: Base, message: Message) -> None:
    path = base.rooms / message.room / file_name(message)
    base.retry_if_disk_full(lambda: base.replace(path, to_json(message)))


def archive(base: Base, room: str, names: Iterable[str]) -> None:
    """Move message files to a new folder under `archive/`."""
    target = base.archive / room / f"{times.moment(now()):%Y%m%dT%H%M%S.%fZ}"
    base.retry_if_disk_full(lambda: make_folder(target))
    _remove_all(base, room, names, lambda path: os.rename(path, target / path.name))


def delete(base: Base, room: str, names: Iterable[str]) -> None:
    _remove_all(base, room, names, os.unlink)


def _remove_all(base: Base, room: str, names: Iterable[str], take: Callable[[Path], None]) -> None:
    log = RoomLog(base, room)
    head, path, repaired = log.head(), log.path, set(map(slot_name, log.ever_damaged()))

    def remove_one(name: str) -> None:
        with suppress(FileNotFoundError):
            if name == slot_name(head.seq):
                # A reader that searches down from the bound would take an older file for the head.
                remove(path / ".bound")
                _mark_removed(log, path, head)
            take(path / name)
        if name in repaired:
            remove(base.damaged / "rooms" / room / name)

    try:
        for name in names:
            remove_one(name)
    finally:
        log.note_a_removal()


def remove_if_empty(base: Base, room: str) -> bool:
    """Remove a room's folder, unless it holds a message or its head cannot be kept."""
    listing = (log := RoomLog(base, room)).listing()
    if listing.slots or listing.legacy:
        return False
    with suppress(OSError):
        if listing.removed:
            make_folder(log.pruned_folder)
            _mark_removed(log, log.pruned_folder, max(listing.removed))
        for own in (*log.path.glob(".removed-*"), log.path / ".bound"):
            remove(own)
        log.path.rmdir()
    return not log.exists()


def _mark_removed(log: RoomLog, where: Path, head: Head) -> None:
    """Write the marker for `head` in the folder `where`, and delete those that it replaces."""

    def marker(mark: Head) -> Path:
        return where / f".removed-{mark.seq}-{mark.at}"

    log.base.retry_if_disk_full(lambda: marker(head).touch(0o600))
    sync(where)
    for earlier in log.listing().removed:
        if earlier < head:
            remove(marker(earlier))
