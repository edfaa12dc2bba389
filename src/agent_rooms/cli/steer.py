"""These commands let the person steer agents and rooms, as `pause`, `invite` and `kick` do."""

from collections.abc import Awaitable, Callable
from typing import TypeVar, get_args

import click
import trio

from agent_rooms.cli import common
from agent_rooms.client import admin
from agent_rooms.client.hub_client import HubClient, open_hub_client
from agent_rooms.core.agents.steering import Notify
from agent_rooms.core.messages.names import HUMAN, label, parse_room
from agent_rooms.store import pauses

T = TypeVar("T")


def _with_hub(action: Callable[[HubClient], Awaitable[T]]) -> T:
    """Connect to the hub, run `action` with the client, and return its result."""

    async def run() -> T:
        async with open_hub_client(common.open_base()) as hub:
            return await action(hub)

    return trio.run(run)


def _set_paused(typed: str | None, paused: bool) -> str:
    """Pause or resume one room, or all if none is named. Return the words for what was changed."""
    base = common.open_base()
    room = None
    if typed:
        room = parse_room(typed, HUMAN)
        # A paused room need not exist: a reset may have removed it, and left its pause behind.
        if room not in pauses.paused(base):
            common.find_room(base, typed)
    _with_hub(lambda hub: admin.set_paused(hub, room, paused))
    return label(room) if room else "all rooms"


@click.command()
@click.argument("room", required=False, shell_complete=common.complete_room)
def pause(room: str | None) -> None:
    where = _set_paused(room, True)
    common.write(f"Paused {where}. Messages are stored, and nobody is woken until you resume.")


@click.command()
@click.argument("room", required=False, shell_complete=common.complete_room)
def resume(room: str | None) -> None:
    common.write(f"Resumed {_set_paused(room, False)}.")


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
def archive(room: str) -> None:
    """Its messages go to the archive, its members leave, and its tasks end."""
    common.write(_with_hub(lambda hub: admin.archive(hub, room)))
