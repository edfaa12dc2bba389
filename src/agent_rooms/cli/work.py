"""The `tasks` and `receipts` commands show how work stands. They read files, and need no hub."""

import click

from agent_rooms import display
from agent_rooms.cli import common, progress
from agent_rooms.core.convert import Data, dump
from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.names import HUMAN, label
from agent_rooms.core.work.tasks import Task
from agent_rooms.queries import history, machines, roster
from agent_rooms.queries.receipts import receipts as stages
from agent_rooms.queries.task_lookup import listed
from agent_rooms.store.base import now


def _as_data(task: Task) -> Data:
    asked = dump(task.message)
    fields = {key: asked[key] for key in ("room", "seq", "from", "text", "ts")}
    return fields | {"state": task.state, "holders": task.holders}


@click.command()
@click.argument("room", required=False, shell_complete=common.complete_room)
@click.option("--all", "finished", is_flag=True, help="Also those that are done or dropped.")
@common.json_option
def tasks(room: str | None, finished: bool, as_json: bool) -> None:
    base = common.open_base()
    rooms = common.find_rooms(base, room)
    progress.catch_up(base, rooms)
    found = listed(base, rooms, finished=finished)
    if as_json:
        for task in found:
            common.write_json(_as_data(task))
    elif found:
        agents = (*roster.agents(base), *machines.remote_agents(base))
        for line in display.fitted(display.task_lines(found, agents, now())):
            common.write_styled(line)
    else:
        common.write("No tasks." if finished else "No unfinished tasks.")


@click.command()
@click.argument("room", shell_complete=common.complete_room)
@click.argument("seq", type=common.COUNT)
@common.json_option
def receipts(room: str, seq: int, as_json: bool) -> None:
    """The stages are kept, pushed, seen and answered."""
    room = common.find_room(base := common.open_base(), room)
    message = history.message(base, room, seq)
    if message is None:
        raise Refusal(f"{label(room, HUMAN)} has no message with seq {seq}.")
    found = stages(base, message)
    if as_json:
        for receipt in found:
            common.write_json(dump(receipt))
    elif found:
        rows = [(display.name(receipt.name), receipt.stage) for receipt in found]
        for line in display.table(("NAME", "STAGE"), rows):
            common.write_styled(line)
    else:
        common.write("It mentions no agent.")
