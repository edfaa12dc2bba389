"""The work for which a crashed agent is restarted."""

from collections.abc import Iterable

from attrs import evolve, frozen

from agent_rooms.delivery.stored_backlog import is_due_a_push
from agent_rooms.messages.names import label
from agent_rooms.session import activity, registration
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store import index
from agent_rooms.store.base import Base
from agent_rooms.supervisor import forwarding, supervision
from agent_rooms.tasks import task_lookup
from agent_rooms.tasks.open_work import OpenWork
from agent_rooms.tasks.task import ENDING_STEPS, Task


@frozen
class PendingWork:
    # The name of each unfinished task that it holds or has asked for, by the task's key.
    tasks: dict[str, str]
    # The rooms of those tasks, and of the results that it has yet to act on.
    rooms: set[str]


def unfinished_tasks(works: Iterable[OpenWork], name: str, moved: int) -> list[Task]:
    """List what an agent holds or has asked for, since its name `moved` to its repository."""
    return [
        task
        for work in works
        for task in work.tasks
        if name in (task.asker, *task.holders) and task.given_by.get(name, task.message).at >= moved
    ]


def pending_work(base: Base, agent: AgentRecord) -> PendingWork:
    name, works = agent.name, index.open_work_in(base, base.room_names())
    tasks = unfinished_tasks(works, name, agent.moved)
    agent = evolve(agent, positions=registration.without_lost_pushes(base, agent, agent.positions))
    results = [m for work in works for m in task_lookup.undelivered_results(work, agent)]
    if activity.read(base, name, agent.pid).state in ("working", "blocked"):
        # The turn in which it was to act on these has been cut short.
        results += (m for work in works for m in work.awaited_from(name) if m.step in ENDING_STEPS)
    results += (
        each.step
        for each in forwarding.forwards(base, [agent])
        if not supervision.is_done(base, each.key) or is_due_a_push(base, agent)
    )
    return PendingWork(
        {t.key: f"task {t.message.seq} in {label(t.message.room, name)}" for t in tasks},
        {task.message.room for task in tasks} | {m.room for m in results if m.at >= agent.moved},
    )
