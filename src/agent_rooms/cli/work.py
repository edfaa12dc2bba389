"""The `tasks` and `receipts` commands. They read files, and need no hub."""

import click

from agent_rooms import display
from agent_rooms.cli import common, progress
from agent_rooms.clock import now
from agent_rooms.common.convert import Data, dump
from agent_rooms.common.errors import UserError
from agent_rooms.messages import history
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import HUMAN, label
from agent_rooms.messages.receipts import receipts as stages
from agent_rooms.tasks.facts import read_standings
from agent_rooms.tasks.standings import Standing, Standings
from agent_rooms.tasks.task import Task
from agent_rooms.tasks.task_lookup import ended_since, listed
from agent_rooms.tasks.work_facts import facts_of


def _as_data(task: Task, standings: Standings) -> Data:
    asked = dump(task.message)
    fields = {key: asked[key] for key in ("room", "seq", "from", "text", "ts")}
    by_holder = {name: _standing_as_data(each) for name, each in standings.of_task(task).items()}
    after = task.message.after
    queue = {"after": after[0] if len(after) == 1 else after} if after else {}
    fields["results"] = list(map(_step_as_data, task.results))
    if task.given_up:
        fields["gave_up"] = list(map(_step_as_data, task.given_up))
    if task.ended_by:
        fields["ended_ts"] = task.ended_by.ts
    return fields | {"state": task.state, "holders": task.holders, "standings": by_holder} | queue


def _step_as_data(step: Message) -> Data:
    return {key: dump(step)[key] for key in ("from", "seq", "ts", "text")} | facts_of(step)


def _standing_as_data(standing: Standing) -> Data:
    return {key: value for key, value in dump(standing).items() if value}


@click.command()
@click.argument("room", required=False, shell_complete=common.complete_room)
@click.option("--all", "finished", is_flag=True, help="Also those that are done or dropped.")
@click.option(
    "--since", type=common.MOMENT, help="Also those that ended since then, as in 12h, with results."
)
@common.json_option
def tasks(room: str | None, finished: bool, since: int | None, as_json: bool) -> None:
    base = common.open_base()
    rooms = common.find_rooms(base, room)
    progress.catch_up(base, rooms)
    standings = read_standings(base)
    unfinished = [task for task in standings.facts.tasks if task.message.room in rooms]
    found = listed(base, rooms, finished=True) if finished else unfinished
    if since is not None:
        found = sorted([*ended_since(base, rooms, since), *unfinished], key=lambda t: t.message.at)
    if as_json:
        for task in found:
            common.write_json(_as_data(task, standings))
    elif found:
        common.write_lines(display.fitted(display.task_lines(found, standings, now())))
    else:
        common.write("No tasks." if finished or since is not None else "No unfinished tasks.")


@click.command()
@click.argument("room", shell_complete=common.complete_room)
@click.argument("seq", type=common.COUNT)
@common.json_option
def receipts(room: str, seq: int, as_json: bool) -> None:
    """The stages are kept, pushed, seen and answered."""
    room = common.find_room(base := common.open_base(), room)
    message = history.message(base, room, seq)
    if message is None:
        raise UserError(f"{label(room, HUMAN)} has no message with seq {seq}.")
    found = stages(base, message)
    if as_json:
        for receipt in found:
            common.write_json(dump(receipt))
    elif found:
        rows = [(display.name(receipt.name), receipt.stage) for receipt in found]
        common.write_lines(display.table(("NAME", "STAGE"), rows))
    else:
        common.write("It mentions no agent.")
