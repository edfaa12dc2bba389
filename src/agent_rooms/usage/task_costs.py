"""A task costs what its holders spent while they held it. Several tasks share a request equally."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import cache

from agent_rooms.common.times import END_OF_TIME
from agent_rooms.delivery.stored_backlog import rooms_with_its_tasks
from agent_rooms.messages.names import is_remote, is_user
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store import index
from agent_rooms.store.base import Base
from agent_rooms.tasks import task_lookup
from agent_rooms.tasks.book import TaskBook
from agent_rooms.tasks.task import Task, task_from
from agent_rooms.usage import records
from agent_rooms.usage.records import Spent, UsageRecord


def held_since(base: Base, agent: AgentRecord, since: int) -> Callable[[int], list[str]]:
    """Return a function that gives the keys of the tasks that an agent held at a later time."""
    rooms = rooms_with_its_tasks(base, agent)
    recent = [*task_lookup.listed(base, rooms), *task_lookup.ended_since(base, rooms, since)]
    own = [t for t in recent if agent.name in holders_ever(t) and t.message.at > agent.moved]
    histories = [index.linked_tasks(base, t.message.room, t.message.seq, END_OF_TIME) for t in own]

    @cache
    def held_after(number: int, messages: int) -> bool:
        task = TaskBook(histories[number][:messages]).tasks.get(own[number].message.seq)
        return task is not None and agent.name in task.holders and not task.behind

    def held_at(time: int) -> list[str]:
        # `at` is when a message was stored here, and so when an agent could know of it.
        stored = (bisect_right(each, time, key=lambda message: message.at) for each in histories)
        return [own[n].key for n, messages in enumerate(stored) if held_after(n, messages)]

    return held_at


def _was_given_to(task: Task) -> list[str]:
    assigned = (name for step, _ in task.steps for name in step.mentions[: step.assigned])
    took = (step.author for step, _ in task.steps if step.step == "taken")
    return [*task_from(task.message).holders, *assigned, *took]


def holders_ever(task: Task) -> list[str]:
    acted = (
        m.author
        for m, c in task.steps
        if m.kind == "agent" and m.step != "assign" and not c.for_all
    )
    names = dict.fromkeys([*_was_given_to(task), *acted])
    return [name for name in names if not is_user(name)]


def costs(base: Base, tasks: Iterable[Task]) -> dict[str, float | None]:
    """Return each task's cost in US dollars, by its key. It is None if any holder's is unknown."""

    @cache
    def of_agent(name: str) -> tuple[UsageRecord, dict[str, Spent]] | None:
        record = None if is_remote(name) else records.read(base, name)
        spent = records.by_task(base, name, record) if record else None
        return (record, spent) if record and spent is not None else None

    def part(task: Task, name: str) -> float | None:
        if (found := of_agent(name)) is None:
            return None
        record, spent = found
        ended_at = task.ended_by.at if task.ended_by else END_OF_TIME
        if ended_at < record.began or record.has_a_gap(task.message.at, ended_at):
            return None
        if task.key not in spent:
            # If it finished an open task without taking it, nobody knows when it began.
            return 0.0 if name in _was_given_to(task) else None
        return spent[task.key].usd if spent[task.key].is_known else None

    def total(task: Task) -> float | None:
        parts = [part(task, name) for name in holders_ever(task)]
        return round(sum(filter(None, parts)), 6) if parts and None not in parts else None

    return {task.key: total(task) for task in tasks}
