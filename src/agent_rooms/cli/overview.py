"""The `who`, `rooms` and `status` commands. None of them starts a hub."""

import shutil
import sys
from collections.abc import Iterator

import click
import trio
from attrs import evolve
from rich.text import Text

from agent_rooms import display
from agent_rooms.brakes import pauses
from agent_rooms.bridge import machines
from agent_rooms.cli import common, progress
from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.convert import dump
from agent_rooms.common.text import one_line
from agent_rooms.hub.probe import probe
from agent_rooms.messages.names import HUMAN, label
from agent_rooms.session import roster
from agent_rooms.session.views import AgentView, RoomView
from agent_rooms.store.base import Base
from agent_rooms.team import unmerged
from agent_rooms.usage import budget, counting


def _with_their_work(base: Base, as_json: bool) -> Iterator[AgentView]:
    views = roster.agents_with_unanswered(base, are_listed=as_json)
    works = unmerged.of_agents(base, (view.name for view in views))
    for view in views:
        work = works.get(view.name)
        yield evolve(view, unmerged=work.unmerged, uncommitted=work.uncommitted) if work else view


@click.command()
@common.json_option
def who(as_json: bool) -> None:
    base = common.open_base()
    progress.catch_up(base, base.room_names())
    counting.catch_up(base)
    views = [*_with_their_work(base, as_json), *machines.remote_agents(base)]
    if as_json:
        for view in views:
            common.write_json(dump(view))
    elif views:
        lines = display.agent_table(views, now())
        widest = max(line.cell_len for line in lines)
        if sys.stdout.isatty() and widest > shutil.get_terminal_size().columns:
            lines = list(display.fitted(display.agent_lines(views, now())))
        common.write_lines(lines)
    else:
        common.write('No agents yet. Tell a session: "you are backend, join #general".')


def _room_row(view: RoomView) -> list[Text | str]:
    return [
        label(view.room, HUMAN) + (" (paused)" if view.paused else ""),
        str(view.last_seq or ""),
        display.local_time(times.from_iso(view.last_ts)) if view.last_ts else "",
        " ".join(view.members),
    ]


@click.command()
@common.json_option
def rooms(as_json: bool) -> None:
    views = roster.rooms(common.open_base())
    if as_json:
        for view in views:
            common.write_json(dump(view))
    elif views:
        titles = ("ROOM", "LAST SEQ", "LAST MESSAGE", "MEMBERS")
        common.write_lines(display.table(titles, map(_room_row, views)))
    else:
        common.write("No rooms yet. The first join or send creates one.")


@click.command()
@common.json_option
def status(as_json: bool) -> None:
    base = common.open_base()
    hub = trio.run(probe, base)
    agents = roster.agents(base)
    live = [agent for agent in agents if agent.state != "offline"]
    paused = pauses.paused(base)
    stops = {agent.name: agent.stops for agent in agents if agent.stops}
    link = machines.summary(base)
    if as_json:
        state = {"folder": str(base.path), "hub": dump(hub), "agents": len(agents)}
        last_stops = {name: where[-1] for name, where in stops.items()}
        state |= {"live": len(live), "paused": paused, "stopped": last_stops}
        common.write_json(state | {"stops": stops, "link": link})
        return
    host = "".join(f", in {agent.name}'s session" for agent in live if agent.pid == hub.pid)
    common.write(f"folder:  {one_line(str(base.path), 1000)}")
    common.write(f"hub:     {hub}{host if hub.pid else ''}")
    common.write(f"agents:  {len(live)} live, {len(agents) - len(live)} offline")
    if pauses.is_held_by_the_budget(base):
        common.write(f"budget:  {budget.STILL_HELD}")
    if paused:
        where = "all rooms" if pauses.EVERYWHERE in paused else " ".join(map(label, paused))
        common.write(f"paused:  {where}. Run: agent-rooms resume")
    for name, stopped in stops.items():
        where = one_line(" ".join(map(label, stopped)))
        common.write(f"stopped: {name}'s chain in {where}. Run: agent-rooms resume")
    for number, line in enumerate(link):
        title = "link:" if number == 0 else ""
        common.write(f"{title:9}{one_line(line, 1000)}")
