"""The commands that control agents and rooms, such as `pause`, `invite` and `kick`."""

from collections.abc import Awaitable, Callable
from typing import TypeVar, get_args

import click
import trio

from agent_rooms.brakes import pauses
from agent_rooms.cli import common, piped
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import lines
from agent_rooms.hub.hub_client import HubClient, open_hub_client
from agent_rooms.messages.names import HUMAN, label, parse_room, parties
from agent_rooms.messages.quoting import count
from agent_rooms.rooms import admin, pins, removal
from agent_rooms.session.agent_record import Notify
from agent_rooms.store.base import Base
from agent_rooms.usage import budget

T = TypeVar("T")


def _with_hub(action: Callable[[HubClient], Awaitable[T]]) -> T:

    async def run() -> T:
        async with open_hub_client(common.open_base()) as hub:
            return await action(hub)

    return trio.run(run)


def _find_room(typed: str | None, also_in: Callable[[Base], list[str]]) -> str | None:
    """Find a room that exists or is in `also_in`, since a pause or a pin can outlast its room."""
    base = common.open_base()
    if typed and parse_room(typed, HUMAN) in also_in(base):
        return parse_room(typed, HUMAN)
    return common.find_room(base, typed) if typed else None


@click.command()
@click.argument("room", required=False, shell_complete=common.complete_room)
@click.option("--now", is_flag=True, help="Also end running turns, after their current tool call.")
def pause(room: str | None, now: bool) -> None:
    room = _find_room(room, pauses.paused)
    about_turns = _with_hub(lambda hub: admin.pause_now(hub, room)) if now else ""
    if not now:
        _with_hub(lambda hub: admin.set_paused(hub, room, True))
    where = label(room) if room else "all rooms"
    common.write(f"Paused {where}. Messages are stored, and nobody is woken until you resume.")
    if about_turns:
        common.write(about_turns)


@click.command()
@click.argument("room", required=False, shell_complete=common.complete_room)
def resume(room: str | None) -> None:
    room = _find_room(room, pauses.paused)
    _with_hub(lambda hub: admin.set_paused(hub, room, False))
    if pauses.is_held_by_the_budget(common.open_base()):
        raise UserError(f"Any pause of yours is lifted. {budget.STILL_HELD}")
    common.write(f"Resumed {label(room) if room else 'all rooms'}.")


@click.command()
@click.argument("typed", metavar="ROOM", shell_complete=common.complete_room)
@click.argument("words", metavar="[TEXT]", nargs=-1)
@click.option("--remove", is_flag=True, help="Remove the pin.")
def pin(typed: str, words: tuple[str, ...], remove: bool) -> None:
    """Every member gets it, now and later, and it wakes nobody. With no TEXT, show it.

    A - at either end of TEXT reads stdin. Put -- before a TEXT that starts with a dash.
    """
    base, room = common.open_base(), parse_room(typed, HUMAN)
    if parties(room) or not words:  # Only setting a pin on a named room can create a room.
        _find_room(typed, pins.rooms)
    if words and remove:
        raise click.UsageError("Give TEXT or --remove, and not both.")
    if not words and not remove:
        found = pins.read(base, room)
        common.write("\n".join(lines(found.text)) if found else f"{label(room, HUMAN)} has no pin.")
        return
    if common.sender_kind(2 if piped.reads_stdin(words) else 0) != "human":
        raise UserError(
            "Agents take a pin as your own words, so only you can change one, at a terminal."
        )
    with piped.compose(words) as text:
        common.write(admin.unpin(base, room) if remove else admin.pin(base, room, text))


@click.command()
@click.argument("name", shell_complete=common.complete_agent)
@click.argument("room", shell_complete=common.complete_room)
def invite(name: str, room: str) -> None:
    """It may be live or offline, and is woken only if it already owes a task there."""
    common.write(_with_hub(lambda hub: admin.invite(hub, name, room)))


@click.command()
@click.argument("name", shell_complete=common.complete_agent)
@click.argument("room", shell_complete=common.complete_room)
def kick(name: str, room: str) -> None:
    """It may be live or offline, and is not woken for this. It is free to join again."""
    common.write(_with_hub(lambda hub: admin.kick(hub, name, room)))


@click.command()
@click.argument("level", type=click.Choice(get_args(Notify), case_sensitive=False))
@click.option(
    "--agent", metavar="NAME", shell_complete=common.complete_agent, help="Only this one."
)
@click.option("--room", metavar="ROOM", shell_complete=common.complete_room, help="Only here.")
def notify(level: str, agent: str | None, room: str | None) -> None:
    """It changes the rooms that agents are in now. Later joins follow notify in config.toml."""
    common.write(_with_hub(lambda hub: admin.notify(hub, level, agent, room)))


@click.command()
@click.argument("room", shell_complete=common.complete_room)
@click.option("--dry-run", is_flag=True, help="Only show what would be archived.")
def archive(room: str, dry_run: bool) -> None:
    """Its messages go to the archive, its members leave, and its tasks end."""
    if not dry_run:
        common.write(_with_hub(lambda hub: admin.archive(hub, room)))
        return
    room = common.find_room(base := common.open_base(), room)
    plan = removal.plan(base, removal.snapshot(base, room), "archive")
    messages, tasks = count(len(plan.files), "message"), count(len(plan.ended), "unfinished task")
    common.write(f"Would archive {messages} of {label(room, HUMAN)}, and end {tasks}.")
    for note in plan.notes:
        common.write(note)
