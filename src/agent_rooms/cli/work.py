"""The `tasks` and `receipts` commands. They read files, and need no hub."""

import re
import shlex
import sys
from collections.abc import Mapping

import click
from rich.text import Text

from agent_rooms import display, task_display
from agent_rooms.checks import logs
from agent_rooms.cli import common, progress
from agent_rooms.clock import now
from agent_rooms.common.convert import Data, dump
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import first_line, one_line
from agent_rooms.common.times import END_OF_TIME
from agent_rooms.messages import history
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import HUMAN, label, seen_as
from agent_rooms.messages.receipts import receipts as stages
from agent_rooms.store.base import Base
from agent_rooms.supervisor.inbox import inbox_items
from agent_rooms.tasks import task_lookup, task_tree, tree_lookup
from agent_rooms.tasks.facts import read_standings
from agent_rooms.tasks.standings import Standing, Standings
from agent_rooms.tasks.task import FAILED, Task
from agent_rooms.tasks.task_tree import Node, Place, place_of
from agent_rooms.tasks.work_facts import facts_of
from agent_rooms.usage import counting
from agent_rooms.usage.task_costs import holders_ever

# How many commands an error offers for an ambiguous number.
_MAX_CHOICES = 5


def _as_data(task: Task, known: Mapping[Place, Node], standings: Standings) -> Data:
    asked = dump(task.message)
    fields = {key: asked[key] for key in ("room", "seq", "from", "text", "ts")}
    by_holder = {name: _standing_as_data(each) for name, each in standings.of_task(task).items()}
    after = task.message.after
    queue = {"after": after[0] if len(after) == 1 else after} if after else {}
    parent = node.parent if (node := known.get(place_of(task.message))) else None
    fields["parent"] = parent and {"room": parent[0], "seq": parent[1]}
    fields["cost_usd"] = node.cost_usd if node else None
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
@click.argument("seq", required=False)
@click.option("--all", "finished", is_flag=True, help="Also those that are done or dropped.")
@click.option(
    "--since", type=common.MOMENT, help="Also those that ended since then, as in 12h, with results."
)
@common.json_option
def tasks(
    room: str | None, seq: str | None, finished: bool, since: int | None, as_json: bool
) -> None:
    """Subtasks are indented under the task that led to them.

    With a task's number, as in `tasks 14` or `tasks general 14`, show that task in full.
    """
    base, is_a_report = common.open_base(), finished or since is not None
    if room and seq is None and (number := _number(room)):
        if room.removeprefix("#") not in base.room_names():
            room, seq = None, room
        elif others := _tasks_numbered(base, base.room_names(), number):
            print(
                f"This is the room #{number}. For the task: {_command(others[0])}", file=sys.stderr
            )
    rooms = common.find_rooms(base, room)
    if seq is not None and not _number(seq):
        raise click.UsageError(f"SEQ must be a task's number, and not {one_line(seq, 70)!r}.")
    if seq and is_a_report:
        raise click.UsageError("--all and --since do not go with a task's number.")
    progress.catch_up(base, base.room_names())
    counting.catch_up(base)
    standings = read_standings(base)
    if seq:
        _show_one(base, _find(base, rooms, _number(seq)), standings, as_json=as_json)
        return
    unfinished = [task for task in standings.facts.tasks if task.message.room in rooms]
    found = task_lookup.listed(base, rooms, finished=True) if finished else unfinished
    if since is not None:
        ended = task_lookup.ended_since(base, rooms, since)
        found = sorted([*ended, *unfinished], key=lambda task: task.message.at)
    # A task with a missing part has ended, but explains why others are queued.
    shown = [*found, *(task for task in standings.facts.undecided if task.message.room in rooms)]
    back_to = 0 if is_a_report or as_json else now() - tree_lookup.RECENT
    known = tree_lookup.read(base, shown, now(), back_to=back_to)
    if as_json:
        for task in found:
            common.write_json(_as_data(task, known, standings))
        return
    outline = task_tree.outline(known, (place_of(task.message) for task in shown))
    common.write_lines(task_display.listing(outline, standings, now()))
    if not found:
        common.write("No tasks." if is_a_report else "No unfinished tasks.")
    if is_a_report and ((items := inbox_items(base, standings)) or found):
        nodes = (known.get(place_of(task.message)) for task in found)
        costs = [node.cost_usd for node in nodes if node and holders_ever(node.task)]
        common.write_lines(display.fitted([Text(), task_display.summary(found, costs, items)]))


def _number(typed: str) -> int:
    """Read a number that is written as 14, #14 or [14]. Return 0 for anything else."""
    found = re.fullmatch(r"[#\[]?([0-9]{1,10})\]?", typed.strip())
    return int(found[1]) if found else 0


def _command(asked: Message) -> str:
    room = f"#{asked.room}" if asked.room.startswith("-") else seen_as(asked.room, HUMAN)
    return f"agent-rooms tasks {shlex.quote(room)} {asked.seq}"


def _tasks_numbered(base: Base, rooms: list[str], seq: int) -> list[Message]:
    """Return the tasks with this number or, if there is none, those with a step that has it."""
    messages = [message for room in rooms if (message := history.message(base, room, seq))]
    replied = (history.message(base, step.room, step.reply_to) for step in messages if step.step)
    own = [message for message in messages if message.step == "new"]
    return own or [message for message in replied if message and message.step == "new"]


def _find(base: Base, rooms: list[str], seq: int) -> Message:
    found = _tasks_numbered(base, rooms, seq)
    if len(found) == 1:
        return found[0]
    if found:
        commands = " or ".join(map(_command, found[:_MAX_CHOICES]))
        raise UserError(f"{len(found)} rooms have a task with that number. Run: {commands}")
    if other := next(filter(None, (history.message(base, room, seq) for room in rooms)), None):
        raise UserError(
            f"There is no task {seq}. {label(other.room, HUMAN)} {seq} is an ordinary message, "
            f"from {one_line(other.sender, 70)}: {first_line(other.text, 80)}"
        )
    where = f" in {label(rooms[0], HUMAN)}" if len(rooms) == 1 else ""
    raise UserError(f"There is no task {seq}{where}. To list them, run: agent-rooms tasks --all")


def _show_one(base: Base, asked: Message, standings: Standings, *, as_json: bool) -> None:
    book = task_lookup.book_of(base, asked)
    task, place = book.tasks[asked.seq], place_of(asked)
    known = tree_lookup.read(base, [task], now(), since=asked.at)
    thread = task_lookup.thread_of(base, asked, END_OF_TIME, whole=True)
    if as_json:
        common.write_json(_as_data(task, known, standings) | {"thread": list(map(dump, thread))})
        return
    if place not in known:
        raise UserError(f"Task {asked.seq} has just been removed.")
    node = known[place]
    subtasks = (each for each in known.values() if each.parent == place)
    related = {
        "Part of": [known[node.parent]] if node.parent else [],
        "Comes after": [known[asked.room, n] for n in asked.after if (asked.room, n) in known],
        "Subtasks": sorted(subtasks, key=lambda each: each.task.message.at),
    }
    paths = {step: logs.ending_of(base, step)[1] for step in thread if step.step == FAILED}
    common.write_lines(task_display.in_full(node, related, thread, paths, standings, now()))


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
