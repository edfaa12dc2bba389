"""The `inbox` command.

A status line may run `inbox --count` every few seconds, so the slow `display` module is imported
only when there are items to show.
"""

import os
import shlex

import click
from attrs import evolve

from agent_rooms import settings
from agent_rooms.cli import common, progress
from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.messages.names import HUMAN, label
from agent_rooms.server.listings import start_command
from agent_rooms.session import agent_records
from agent_rooms.store.base import Base
from agent_rooms.supervisor import user_state
from agent_rooms.supervisor.inbox import InboxItem, inbox_items


@click.command()
@click.option("--count", is_flag=True, help="Print only how many there are.")
@click.option(
    "--dismiss",
    type=(str, common.COUNT),
    metavar="ROOM SEQ",
    shell_complete=common.complete_room,
    help="Take a message off the list, with no answer.",
)
@common.json_option
def inbox(count: bool, dismiss: tuple[str, int] | None, as_json: bool) -> None:
    """It covers every space, oldest first. Each row ends with the command that deals with it."""
    base = common.open_base()
    if dismiss:
        common.write(_dismiss(base, *dismiss))
        return
    if count:
        common.write(str(sum(len(_items_in(each)) for each in _spaces().values())))
        return
    found = _items_in_all_spaces(base)
    if as_json:
        for space, item in found:
            common.write_json(item.as_data() | {"space": space})
    elif found:
        from agent_rooms import display

        for _, item in found:
            *about, command = display.item_lines(item, now())
            # The command is not wrapped, so that it can be copied.
            common.write_lines([*display.fitted(about), command])
    else:
        common.write("Nothing needs you.")


def _spaces() -> dict[str, Base]:
    return {space: Base(path) for space, path in settings.spaces(os.environ).items()}


def _items_in(base: Base) -> list[InboxItem]:
    progress.catch_up(base, base.room_names())
    return inbox_items(base)


def _items_in_all_spaces(here: Base) -> list[tuple[str, InboxItem]]:
    """Return (space, item) pairs, oldest first.

    If other spaces exist, each item's command sets its space, so that it works from any folder.
    """
    spaces = _spaces()
    is_the_only_space = [base.path for base in spaces.values()] == [here.path]
    found = []
    for space, base in spaces.items():
        prefix = "" if is_the_only_space else f"AGENT_ROOMS_SPACE={shlex.quote(space)} "
        for item in _items_in(base):
            command = _cd_prefix(base, item) + prefix + item.command
            found.append((space, evolve(item, command=command)))
    return sorted(found, key=lambda pair: pair[1].time)


def _cd_prefix(base: Base, item: InboxItem) -> str:
    """Return the `cd` that an item's `start` command needs for an agent of another repository."""
    from agent_rooms.team.plan import is_of_another_repository

    if item.command != start_command(item.sender):
        return ""
    record = agent_records.read(base, item.sender)
    if record and is_of_another_repository(record):
        return f"cd {shlex.quote(record.repository)} && "
    return ""


def _dismiss(base: Base, typed: str, seq: int) -> str:
    room = common.find_room(base, typed)
    where = f"{label(room, HUMAN)} {seq}"
    listed = [item for item in inbox_items(base) if (item.room, item.seq) == (room, seq)]
    if not listed:
        raise UserError(f"{where} is not in this space's inbox.")
    if all(item.kind == "stopped" for item in listed):
        raise UserError(f"A stop is listed until it is lifted. Run: {listed[0].command}")
    user_state.dismiss(base, room, listed[0].at, [item.key for item in listed])
    unfinished = any(item.kind in ("task", "abandoned") for item in listed)
    return f"Dismissed {where}.{' The task itself stays unfinished.' if unfinished else ''}"
