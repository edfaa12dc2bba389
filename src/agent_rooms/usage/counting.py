"""Adds a host's new requests to an agent's usage record."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import trio
from attrs import evolve

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.text import one_line
from agent_rooms.session import agent_records, locks
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.session.host import Host
from agent_rooms.store.base import Base
from agent_rooms.usage import budget, prices, records, task_costs
from agent_rooms.usage.records import Spent, UsageRecord
from agent_rooms.usage.requests import Reading, Request

_ANSWER_SECONDS = 10
_REMEMBERED_CONVERSATIONS = 16


async def count(
    base: Base, agent: AgentRecord, record: UsageRecord, host: Host
) -> tuple[UsageRecord, bool]:
    """Return the record after one reading, and whether there is more to read."""
    position = record.positions.get(host.program, {})
    reading = Reading(position=position, problem="its host does not answer")
    with trio.move_on_after(_ANSWER_SECONDS):
        try:
            reading = await host.read_usage(position)
        except (UserError, OSError) as error:
            reading = Reading(position=position, problem=explain(error))

    def with_its_requests() -> UsageRecord:
        new = [request for request in reading.requests if request.time > record.forgotten_until]
        if not (requests := _not_counted_by_others(base, agent.name, new)):
            return record
        first = max(record.began, min(request.time for request in requests))
        held_at = task_costs.held_since(base, agent, first)
        return _added(record, requests, held_at, budget.read(base))

    # Requests of another conversation do not make up for one that could never be read.
    has_moved_on = reading.requests and host.session and record.problem_in not in ("", host.session)
    if loss := reading.loss or (record.problem if has_moved_on else ""):
        record = record.with_a_loss(loss, now())
    if reading.requests:
        record = await trio.to_thread.run_sync(with_its_requests)
    # Only a request shows that a problem is over. A new session has seen none, but knows no better.
    problem = one_line(reading.problem) or ("" if reading.requests else record.problem)
    positions = record.positions | {host.program: reading.position}
    problem_in = host.session if reading.problem else record.problem_in if problem else ""
    record = evolve(record, positions=positions, problem=problem, problem_in=problem_in)
    return record, reading.has_more


def _not_counted_by_others(base: Base, name: str, requests: Sequence[Request]) -> list[Request]:
    """Leave out what a conversation spent under another name, before a rename or a resume."""
    others = [record.conversations for other, record in records.read_all(base) if other != name]
    until = {
        id: max((counted.get(id, 0) for counted in others), default=0)
        for id in {request.conversation for request in requests}
    }
    return [request for request in requests if request.time > until[request.conversation]]


def catch_up(base: Base) -> None:
    """Count the last requests of sessions that ended before their hosts had written those down."""
    for name, record in records.read_all(base):
        if record.is_open and not locks.is_held(base, name):
            with suppress(OSError):
                if agent := agent_records.read(base, name):
                    record = trio.run(_count_the_rest, base, agent, record)
                if not locks.is_held(base, name):
                    records.write(base, name, evolve(record, is_open=False))


async def _count_the_rest(base: Base, agent: AgentRecord, record: UsageRecord) -> UsageRecord:
    from agent_rooms.hosts.known import host_of  # Most commands never need it.

    host, counted, has_more = host_of(agent.origin.host, {}), record, True
    while has_more and host.reports_usage:
        counted, has_more = await count(base, agent, counted, host)
    return evolve(counted, problem=record.problem)  # A host that has gone cannot answer.


def _added(
    record: UsageRecord,
    requests: Sequence[Request],
    held_at: Callable[[int], list[str]],
    limit: budget.Budget | None,
) -> UsageRecord:
    """Add requests to an agent's totals, to the tasks that it held, and to the budget."""
    if limit and limit.since != record.budget_since:
        record = evolve(record, budget_since=limit.since, budget_usd=0.0)
    tokens, spent, tasks, towards = (
        record.tokens,
        record.spent,
        dict(record.tasks),
        record.budget_usd,
    )
    seen = dict(record.conversations)
    for request in requests:
        seen[request.conversation] = max(seen.pop(request.conversation, 0), request.time)
        if (usd := prices.cost_of(request)) is None:
            record = evolve(
                record, unpriced=one_line(request.model, 80) or "?", unpriced_at=request.time
            )
        elif request.is_retracted:
            usd = -usd
        tokens = tokens - request.tokens if request.is_retracted else tokens + request.tokens
        spent = spent.plus(usd)
        for key in (held := held_at(request.time)):
            tasks[key] = tasks.pop(key, Spent()).plus(usd and usd / len(held))
        if limit and request.time >= limit.since:
            towards += usd or 0
    newest = max(record.counted_until, *(request.time for request in requests))
    return evolve(
        record,
        conversations=dict(list(seen.items())[-_REMEMBERED_CONVERSATIONS:]),
        counted_until=newest,
        tokens=tokens,
        spent=spent,
        tasks=tasks,
        budget_usd=towards,
    )
