"""The `prune` command removes old messages, unused agent records and empty rooms."""

import os
import sys
from collections.abc import Iterable
from contextlib import nullcontext

import click
from attrs import Factory, define
from rich.console import Console
from rich.progress import track

from agent_rooms.cli import common
from agent_rooms.common.errors import UserError
from agent_rooms.messages.names import label
from agent_rooms.messages.quoting import count
from agent_rooms.rooms import removal
from agent_rooms.rooms.room_files import remove_if_empty
from agent_rooms.session import agent_records
from agent_rooms.store import index
from agent_rooms.store.base import Base

# Fewer files than this take well under a second, and a bar would only flicker.
_LONG_RUN = 2_000


def _with_progress(names: Iterable[str], title: str, total: int) -> Iterable[str]:
    if total < _LONG_RUN or not sys.stderr.isatty():
        return names
    return track(names, title, total=total, transient=True, console=Console(stderr=True))


@define
class _Pruned:
    messages: dict[str, int] = Factory(dict)
    agents: list[str] = Factory(list)
    rooms: list[str] = Factory(list)
    notes: list[str] = Factory(list)
    problems: list[str] = Factory(list)  # Why rooms could not be pruned.

    def describe(self, verb: str) -> str:
        lines = [
            *(f"{count(n, 'message')} from {label(room)}" for room, n in self.messages.items()),
            *(f"the record of {name}, which is offline" for name in self.agents),
            *(f"{label(room)}, which is left empty with no members" for room in self.rooms),
        ]
        sentences = [*(f"{verb} {line}." for line in lines), *self.notes]
        return "\n".join(sentences) or "Nothing to remove."


def _prune(base: Base, only: str | None, cutoff: int, *, dry_run: bool) -> _Pruned:
    """Remove what is older than `cutoff`, in every room or in the room `only`.

    An agent record is kept while the agent is involved in an unfinished task or has a pending
    mention. A room is removed only if no messages and no members remain.
    """
    pruned, involved = _Pruned(), set[str]()
    for room in [only] if only else base.room_names():
        found = removal.snapshot(base, room, _with_progress)
        try:
            with nullcontext() if dry_run else removal.locked(base, room):
                plan = removal.plan(base, found, "prune", cutoff)
                if not dry_run:
                    removal.execute(base, plan, _with_progress)
        except UserError as problem:
            pruned.problems.append(str(problem))
            continue
        involved |= plan.involved
        pruned.notes += plan.notes
        if plan.files:
            pruned.messages[room] = len(plan.files)
        if not plan.staying and not only:
            pruned.rooms.append(room)
    if not only:
        # A room that could not be pruned may involve any agent, so keep every record.
        unused = [] if pruned.problems else agent_records.unused_since(base, cutoff)
        unused = [
            name for name in unused if name not in involved and agent_records.read(base, name)
        ]
        pruned.agents = [name for name in unused if dry_run or agent_records.forget(base, name)]
        records = agent_records.read_all(base)
        kept = [record for record in records if record.name not in pruned.agents]
        empty = [room for room in pruned.rooms if not any(record.is_in(room) for record in kept)]
        pruned.rooms = [room for room in empty if dry_run or remove_if_empty(base, room)]
    return pruned


@click.command()
@click.argument("room", required=False, shell_complete=common.complete_room)
@click.option(
    "--older-than",
    "cutoff",
    type=common.MOMENT,
    required=True,
    help="Such as 12h, 30d, 3mo or 2026-01-31.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first, even at a terminal.")
def prune(room: str | None, cutoff: int, dry_run: bool, yes: bool) -> None:
    """With a ROOM, only its messages go. Unfinished tasks and the archive are never touched."""
    base = common.open_base()
    only = common.find_room(base, room) if room else None
    if not dry_run and not yes and os.isatty(0) and os.isatty(2):
        preview = _prune(base, only, cutoff, dry_run=True)
        question = f"{preview.describe('This will remove')}\nGo on?"
        removes_something = preview.messages or preview.agents or preview.rooms
        if removes_something and not click.confirm(question, err=True):
            raise UserError("Nothing was removed.")
    pruned = _prune(base, only, cutoff, dry_run=dry_run)
    if not dry_run:
        index.forget(base)
    common.write(pruned.describe("Would remove" if dry_run else "Removed"))
    if pruned.problems:
        raise UserError(" ".join(pruned.problems))
