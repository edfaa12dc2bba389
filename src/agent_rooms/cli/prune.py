"""The `prune` command removes old messages, unused badges and empty rooms."""

import os
import sys
from collections.abc import Iterable

import click
from attrs import Factory, define
from rich.console import Console
from rich.progress import track

from agent_rooms.cli import common
from agent_rooms.core.agents.badge import Badge
from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.names import label
from agent_rooms.core.words import stall_words
from agent_rooms.core.words.quoting import count
from agent_rooms.core.work.open_work import OpenWork
from agent_rooms.core.work.tasks import Task
from agent_rooms.queries import index, needs, task_lookup
from agent_rooms.store import badges, removal
from agent_rooms.store.base import Base

# Fewer files than this take well under a second, and a bar would only flicker.
_LONG_RUN = 2_000


def _with_progress(names: Iterable[str], title: str, total: int) -> Iterable[str]:
    if total < _LONG_RUN or not sys.stderr.isatty():
        return names
    return track(names, title, total=total, transient=True, console=Console(stderr=True))


@define
class _Plan:
    """What is to be removed: each room's old message files, agents' badges, and whole rooms."""

    files: dict[str, list[str]] = Factory(dict)
    agents: list[str] = Factory(list)
    rooms: list[str] = Factory(list)
    # The person's open questions and unread results that are among the messages.
    at_stake: list[Message] = Factory(list)

    def describe(self, verb: str) -> str:
        lines = [
            *(f"{count(len(old), 'message')} from {label(r)}" for r, old in self.files.items()),
            *(f"the badge of {name}, which is offline" for name in self.agents),
            *(f"{label(room)}, which is left empty with no members" for room in self.rooms),
        ]
        said = [f"{verb} {line}." for line in lines]
        said += (
            f"{verb} {stall_words.removed_from_the_inbox(message)}" for message in self.at_stake
        )
        return "\n".join(said) or "Nothing is that old."


def _plan(base: Base, only: str | None, cutoff: int) -> _Plan:
    """Work out what is older than `cutoff` and can go, in every room or `only` in one.

    Tasks stay until their asker has all the results, and so do the badges of those who have a part
    in them. A room goes only if it would be left with no messages and no members.
    """
    plan, involved, everyone = _Plan(), set[str](), badges.read_all(base)
    for room in [only] if only else base.room_names():
        work = index.open_work_in_the_files(base, room)  # A damaged index could hide a task.
        spared = _tasks_to_spare(room, work, everyone)
        involved.update(name for task in spared for name in (task.asker, *task.holders))
        found = removal.older_than(base, room, cutoff, {task.message.seq for task in spared})
        total = removal.size(base, room)
        if old := list(_with_progress(found, f"Reading {label(room)}", total)):
            plan.files[room] = old
            going, listed = set(old), needs.at_stake(base, room, work)
            plan.at_stake += (m for m in listed if removal.file_name(m) in going)
        if len(old) == total and not only:
            plan.rooms.append(room)
    if not only:
        plan.agents = [name for name in badges.unused_since(base, cutoff) if name not in involved]
        staying = [badge for badge in badges.read_all(base) if badge.name not in plan.agents]
        plan.rooms = [room for room in plan.rooms if not any(b.is_in(room) for b in staying)]
    return plan


def _tasks_to_spare(room: str, work: OpenWork, everyone: list[Badge]) -> list[Task]:
    members = (badge for badge in everyone if badge.is_or_was_in(room))
    awaited = {m.reply_to for b in members for m in task_lookup.undelivered_results(work, b)}
    tasks = [t for t in work.book.tasks.values() if t.unfinished or t.message.seq in awaited]
    return [each for task in tasks for each in work.book.queue_of(task)]


def _carry_out(base: Base, plan: _Plan) -> _Plan:
    """Remove what the plan lists, and return what was really removed.

    That is less than the plan if an agent has returned or a message has arrived meanwhile.
    """
    for room, old in plan.files.items():
        for _ in _with_progress(removal.delete(base, room, old), "Removing", len(old)):
            pass
    agents = [name for name in plan.agents if badges.forget(base, name)]
    rooms = [room for room in plan.rooms if removal.remove_if_empty(base, room)]
    return _Plan(plan.files, agents, rooms, plan.at_stake)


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
    plan = _plan(base, only, cutoff)
    if dry_run or plan == _Plan():
        common.write(plan.describe("Would remove"))
        return
    if not yes and os.isatty(0) and os.isatty(2):
        if not click.confirm(f"{plan.describe('This will remove')}\nGo on?", err=True):
            raise Refusal("Nothing was removed.")
        # Plan again: if a room was reset while we asked, the same file names hold new messages.
        plan = _plan(base, only, cutoff)
    gone = _carry_out(base, plan)
    index.forget(base)
    common.write(gone.describe("Removed"))
