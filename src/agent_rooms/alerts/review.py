"""Deciding which rows of the inbox call for an alert. Each does so once.

There is no daemon, so rows are reviewed by whoever could have caused one:

- A row about a message, such as a question, by the process that stored the message.
- A row about an agent or a stalled task, by the servers with a part in it (`agent/lookout.py`).
- A row that has to wait, and one that a server's death causes, by a process from `later.py`.

A row waits 30 s if it often goes by itself, as when a session is restarted. It also waits while the
person counts as watching, since they may have just left. A key that they then press in the chat
screen shows that they have seen it.

Files in `alerted/` record when each row was first seen, that its room was being followed then, and
that it needs no further alert.
"""

import logging
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from agent_rooms.alerts import command, later
from agent_rooms.core.errors import Refusal, explain
from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.names import HUMAN, is_person, label
from agent_rooms.core.times import DAY, SECOND
from agent_rooms.core.work import remedies
from agent_rooms.settings import settings_of
from agent_rooms.store import person
from agent_rooms.store.base import Base, make_folder, names_in, now, open_private, remove
from agent_rooms.store.log import log_to

if TYPE_CHECKING:
    from agent_rooms.queries.needs import Need

log = logging.getLogger(__name__)

_TITLES = {
    "result": "{sender} has a result",
    "abandoned": "{sender} is stalled ({why})",
    "stopped": "A chain was stopped",
    "blocked": "{sender} waits at its terminal",
    "limited": "{sender} is out of quota",
    "outdated": "{sender} needs a restart",
    "damaged": "A file is damaged",
    "failed": "The turns of {sender} fail",
}


def command_of(base: Base) -> Sequence[str]:
    """Return `alert_command`, which is empty if there is none or the settings cannot be read."""
    try:
        return settings_of(base.path).alert_command
    except (Refusal, OSError) as error:
        log.warning(command.NOT_STARTED, explain(error))
        return ()


def may_cause_a_row(message: Message) -> bool:
    return bool(message.step) or any(map(is_person, message.mentions))


def review(
    base: Base,
    rows: "Sequence[Need] | None" = None,
    *,
    stored: Message | None = None,
    is_watched: bool = False,
    is_follow_up: bool = False,
) -> bool:
    """Alert the person of the new `rows`, by default of the whole inbox.

    `stored` is a message that the caller has just stored, and `is_watched` says that someone is
    following its room. Return whether an alert was raised for that message.
    """
    if not (words := command_of(base)):
        return False
    from agent_rooms.queries.needs import needs  # Most sends never get here, and start sooner.

    try:
        if rows is None:
            _forget_old_rows(base, rows := needs(base))
        at = stored.at if stored else 0
        due, wait = [], 0
        for row in rows:
            marker = _marker(base, row)
            is_ours = row.caused_at in (0, at) or marker.exists()
            if is_ours and not _done(marker).exists() and not _is_too_early(row):
                if stored and is_watched and row.caused_at == at:
                    _create(_watched(marker))
                is_new = _create(marker)
                left = _time_left(base, row, marker)
                if left is None or left <= 0:
                    due += [row] if _create(_done(marker)) and left is not None else []
                elif is_new or is_follow_up:
                    wait = min(wait or left, left)
        if wait:
            later.review_in(base, wait / SECOND)
        if due:
            command.alert(base, words, [_in_words(row) for row in due])
    except (OSError, ValueError) as error:
        log.warning(command.NOT_STARTED, error)
        return False
    return stored is not None and any(row.caused_at == at for row in due)


def skip_offline_alerts(base: Base, names: Sequence[str]) -> None:
    """Mark the rows that list these agents as offline as needing no alert.

    This is for agents that the person has just ended.
    """
    from agent_rooms.queries.needs import needs

    for row in needs(base) if command_of(base) else ():
        if row.why == "offline" and row.sender in names:
            _create(_done(_marker(base, row)))


def _is_too_early(row: "Need") -> bool:
    """Say whether a prompt has only just opened. Its agent's own server will come back to it."""
    return row.kind == "blocked" and now() - row.time < remedies.PATIENCE


def _time_left(base: Base, row: "Need", marker: Path) -> int | None:
    """Return how long a row's alert must still wait, or None if the person has seen the row."""
    if row.kind == "stopped":
        return 0
    first_seen = marker.stat().st_mtime_ns // 1000
    due_at = first_seen + (remedies.PATIENCE if row.why in ("offline", "blocked") else 0)
    last_key, is_open = person.last_key(base)
    if last_key > due_at:
        return None
    watched_from = first_seen if _watched(marker).exists() else last_key if is_open else 0
    return max(due_at, watched_from + person.WATCHING_LASTS) - now()


def _in_words(row: "Need") -> tuple[str, str]:
    """Return a title and a body. Each starts with our words, so neither passes for an option."""
    title = _TITLES.get(row.kind, "{sender} needs you").format(sender=row.sender, why=row.why)
    where = f"{label(row.room, HUMAN)} {row.seq}" if row.room else row.kind
    return title, f"[{where}] {row.sender}: {row.gist}"


def _marker(base: Base, row: "Need") -> Path:
    return base.path / "alerted" / sha256(row.key.encode()).hexdigest()[:32]


def _done(marker: Path) -> Path:
    return marker.with_suffix(".done")


def _watched(marker: Path) -> Path:
    return marker.with_suffix(".watched")


def _create(path: Path) -> bool:
    """Create an empty file, and say whether this process was the one to do so."""
    make_folder(path.parent)
    try:
        os.close(open_private(str(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True


def _forget_old_rows(base: Base, rows: "Sequence[Need]") -> None:
    """Remove the files of rows that have gone. They last a day, since a row goes at each retry."""
    folder, present = base.path / "alerted", {_marker(base, row).name for row in rows}
    for path in (folder / name for name in names_in(folder)):
        with suppress(FileNotFoundError):
            if path.stem not in present and path.stat().st_mtime_ns // 1000 < now() - DAY:
                remove(path)


if __name__ == "__main__" and (folder := Path(sys.argv[1])).is_dir():
    log_to(Base(folder).log)
    review(Base(folder), is_follow_up=True)
