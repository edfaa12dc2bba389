"""Reads the part of the rooms that `task_tree.py` needs, so that old work costs nothing."""

from collections.abc import Iterable, Sequence

from attrs import evolve

from agent_rooms.common.times import DAY, END_OF_TIME
from agent_rooms.messages.message import Message
from agent_rooms.messages.tags import TASK, Selection
from agent_rooms.store import index
from agent_rooms.store.base import Base
from agent_rooms.tasks import task_tree
from agent_rooms.tasks.open_work import OpenWork
from agent_rooms.tasks.task import Task
from agent_rooms.tasks.task_tree import Node, Place, place_of
from agent_rooms.usage import task_costs

# A listing of unfinished work looks this far back for parents, so that it stays quick.
RECENT = DAY


def read(
    base: Base, tasks: Sequence[Task], now: int, *, since: int = END_OF_TIME, back_to: int = 0
) -> dict[Place, Node]:
    """Return the nodes of these tasks and of their ancestors, and of all that were sent `since`.

    What an agent held when it sent a task is either still unfinished, or has had a step since. So
    one old task means reading every later step. A task from before `back_to` gets no parent.
    """
    wanted = [place_of(task.message) for task in tasks]
    names = base.room_names()
    rooms = dict(zip(names, map(_messages_of, index.open_work_in(base, names)), strict=True))
    asked, read_from = [task.message for task in tasks], END_OF_TIME
    while True:
        by_agents = [m for m in asked if m.kind == "agent" and m.at >= back_to]
        if (oldest := min([since, *(message.at for message in by_agents)])) < read_from:
            for room, found in rooms.items():
                steps = index.select(base, room, Selection((TASK,)), oldest - 1, read_from)
                _add(base, room, found, steps)
            read_from = oldest
        replied = [(message.room, message.reply_to) for message in by_agents]
        for room, seq in (*wanted, *replied):
            _add_linked(base, room, rooms.setdefault(room, {}), seq)
        in_order = (sorted(found.values(), key=lambda m: m.at) for found in rooms.values())
        known = {
            place: node if node.task.message.at >= back_to else evolve(node, parent=None)
            for place, node in task_tree.nodes(in_order, now).items()
        }
        reached = {known[place].task.message for place in task_tree.with_ancestors(known, wanted)}
        new = reached.difference(asked)
        if not any(m.kind == "agent" and m.at >= back_to for m in new):
            costs = task_costs.costs(base, (node.task for node in known.values()))
            return {place: evolve(n, cost_usd=costs[n.task.key]) for place, n in known.items()}
        asked += new


def _messages_of(work: OpenWork) -> dict[int | None, Message]:
    """Return the unfinished tasks, those that are tied to them, and their steps, by `seq`."""
    tasks = work.book.tasks.values()
    return {m.seq: m for task in tasks for m in (task.message, *(s.message for s in task.steps))}


def _add(
    base: Base, room: str, found: dict[int | None, Message], messages: Iterable[Message]
) -> None:
    """Add tasks and steps, and the earlier tasks that they refer to."""
    for message in messages:
        for seq in message.tied_to if message.step == "new" else (message.reply_to,):
            _add_linked(base, room, found, seq)
        found[message.seq] = message


def _add_linked(base: Base, room: str, found: dict[int | None, Message], seq: int | None) -> None:
    if seq and seq not in found:
        found |= {each.seq: each for each in index.linked_tasks(base, room, seq, END_OF_TIME)}
