"""Ends agents for good. `worktree_removal.py` deals with their worktrees and branches."""

import os
from collections.abc import Iterator, Sequence

import trio
from attrs import evolve

from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.errors import UserError, explain
from agent_rooms.hub.hub_client import open_hub_client
from agent_rooms.messages import sending
from agent_rooms.messages.message import Draft
from agent_rooms.messages.names import HUMAN, did_you_mean, label, near
from agent_rooms.session import agent_records, identity, locks
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store import index
from agent_rooms.store.base import Base, token
from agent_rooms.tasks.task import Task
from agent_rooms.team import caller, ending, started, terminals, worktree_removal
from agent_rooms.team.pending_work import unfinished_tasks
from agent_rooms.team.started import Started
from agent_rooms.team.worktree_removal import Place

_TASKS_NAMED = 5


class Refused(Exception):
    """Something would be lost. `--force` retires the agents all the same, and deletes nothing."""

    def __init__(self, objections: list[str]) -> None:
        self.objections = objections


def retire(base: Base, names: Sequence[str], *, force: bool, by_user: bool) -> Iterator[str]:
    """Yield a line for each thing that has been done. The caller holds the team's lock."""
    running = _running(base, names)
    if not force:
        _check(base, names, running)
    problems = []
    for name, problem in ending.end(base, running, by_user=by_user):
        if problem:
            problems.append(problem)
        else:
            yield f"Ended {name}."
    if problems:
        raise UserError(" ".join(["Nothing was retired.", *problems]))
    if force:
        yield from trio.run(_drop_tasks, base, names)
    # An agent may have got a task, or written a file, before it ended.
    places = [] if force else _check(base, names, ())
    for name in names:
        try:
            for place in (place for place in places if place.name == name):
                yield from (f"{name}: {said}" for said in worktree_removal.remove(base, place))
            if force:
                yield from _what_stays(base, name)
            _forget(base, name)
            yield f"Retired {name}."
        except (UserError, OSError) as error:
            problems.append(f"{name} was not retired. {explain(error).rstrip('.')}.")
    if problems:
        raise UserError(" ".join(problems))


def _running(base: Base, names: Sequence[str]) -> list[Started]:
    """Return the records of the agents to end, or raise `UserError` if one cannot be ended."""
    records = {record.name: record for record in started.read_all(base)}
    known, running = agent_records.known_names(base) | set(records), []
    own = caller.calling_agent(base)
    for name in names:
        record, cause = records.get(name), ""
        if name not in known:
            cause = f"There is no agent {name}.{did_you_mean(near(name, known))}"
        elif own and own.name == name:
            cause = f"{name} cannot retire itself. Ask the user, or another agent."
        elif record and ending.is_running(base, record):
            running.append(record)
        elif record and (why := terminals.why_unreachable(base, record)):
            cause = f"{name} cannot be ended. {why}"
        elif locks.is_held(base, name):
            cause = f"{name} was not launched by start or up. First end it at its terminal."
        if cause:
            raise UserError(f"Nothing was retired. {cause}")
    return running


def _check(base: Base, names: Sequence[str], running: Sequence[Started]) -> list[Place]:
    """Return the agents' worktrees, or raise `Refused`."""
    objections, places = [], []
    for name in names:
        if ending.is_in_a_turn(base, name):
            objections.append(f"{name} is in a turn, or has a job in the background.")
        if tasks := _tasks_of(base, name):
            named = [_describe(task, name) for task in tasks[:_TASKS_NAMED]]
            more = f", and {len(tasks) - len(named):,} more" if tasks[_TASKS_NAMED:] else ""
            objections.append(f"{name} has unfinished work: it {', '.join(named)}{more}.")
    try:
        places = worktree_removal.places_of(base, names)
        objections += worktree_removal.objections(base, places, [r.pane.pid for r in running])
    except (UserError, OSError) as error:
        objections.append(f"It is not known what would be lost: {explain(error)}")
    if objections:
        raise Refused(objections)
    return places


def _tasks_of(base: Base, name: str) -> list[Task]:
    agent = agent_records.read(base, name)
    works = index.open_work_in(base, base.room_names())
    return unfinished_tasks(works, name, agent.moved if agent else 0)


def _named(task: Task) -> str:
    return f"task {task.message.seq} in {label(task.message.room, HUMAN)}"


def _describe(task: Task, name: str) -> str:
    if task.asker == name:
        return f"asked for {_named(task)}"
    return f"holds {_named(task)}{' (being checked)' if task.checking(name) else ''}"


async def _drop_tasks(base: Base, names: Sequence[str]) -> list[str]:
    """Cancel what the agents asked for, and give up what they hold.

    The steps are the agents' own. One from the user would also cancel the parts of other holders,
    and could not be sent in a conversation between two agents.
    """
    said = []
    for as_asker in (True, False):
        for name in names:
            for task in (t for t in _tasks_of(base, name) if (t.asker == name) == as_asker):
                # A drop also ends the tasks that are queued behind it.
                if _is_unfinished(base, name, task):
                    await _drop(base, name, task)
                said.append(f"{name}: {'Cancelled' if as_asker else 'Gave up'} {_named(task)}.")
    return said


def _is_unfinished(base: Base, name: str, task: Task) -> bool:
    return any(each.key == task.key for each in _tasks_of(base, name))


async def _drop(base: Base, name: str, task: Task) -> None:
    draft = Draft(
        sender=name,
        kind="agent",
        key=await _key_of(base, name),
        room=task.message.room,
        text=f"The user has retired {name}, which will not come back.",
        reply_to=task.message.seq,
    )
    async with open_hub_client(base) as hub:
        try:
            await sending.send(hub, draft.as_step("dropped"))
        except UserError as error:
            if _is_unfinished(base, name, task):
                raise UserError(
                    f"Nothing was retired, because {_named(task)} could not be dropped. {error}"
                ) from None


async def _key_of(base: Base, name: str) -> str:
    """Return the key that sends as an offline agent. One that never had its name gets a key."""
    lock = await identity.claim(base, name)
    try:
        blank = AgentRecord(name=name, pid=0, rooms=(), registered_at=times.iso(now()))
        if not (record := agent_records.read(base, name) or blank).key:
            agent_records.write(base, record := evolve(record, key=token()))
        return record.key
    finally:
        lock.release()


def _what_stays(base: Base, name: str) -> Iterator[str]:
    if (record := started.read(base, name)) and os.path.isdir(record.made_worktree):
        yield f"{name}: Its worktree {record.made_worktree} stays, and so does its branch."


def _forget(base: Base, name: str) -> None:
    # A check of whether it is alive holds its lock for an instant.
    if not any(agent_records.forget(base, name) for _ in range(100)):
        raise UserError("A session has just taken its name")
