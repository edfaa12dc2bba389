"""Ends the agents that `start` opened, for `down` and `retire`."""

import time
from collections.abc import Iterator, Sequence

import psutil
import trio
from attrs import evolve

from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.errors import UserError, explain
from agent_rooms.hosts.known import launchers
from agent_rooms.hub.hub_client import open_hub_client
from agent_rooms.session import activity, agent_records, locks
from agent_rooms.store.base import Base
from agent_rooms.team import started, tmux
from agent_rooms.team.started import Started


def is_in_a_turn(base: Base, name: str) -> bool:
    agent = agent_records.read(base, name)
    if not agent or not locks.is_held(base, name):
        return False
    doing = activity.current(base, name, agent.pid)
    return doing is not None and (doing.state in ("working", "blocked") or doing.has_background_job)


def is_running(base: Base, record: Started) -> bool:
    return tmux.is_running(record.pane) or has_lost_its_window(base, record.name)


def has_lost_its_window(base: Base, name: str) -> bool:
    """Return True if an agent's window has crashed, and only its host's daemon holds the name."""
    record, agent = started.read(base, name), agent_records.read(base, name)
    if not record or not agent or record.crashed_at <= record.ended_at:
        return False
    return (
        agent.registered_at <= times.iso(record.crashed_at)
        and locks.is_held(base, name)
        and not tmux.is_running(record.pane)
        and launchers()[record.host].runs_in_a_daemon()
        and not _is_resumed_by_hand(agent.origin.conversation)
    )


def _is_resumed_by_hand(conversation: str) -> bool:
    commands = (each.info["cmdline"] or () for each in psutil.process_iter(["cmdline"]))
    return bool(conversation) and any(conversation in words for words in commands)


def end(base: Base, records: Sequence[Started], *, by_user: bool) -> Iterator[tuple[str, str]]:
    """End the agents. Yield each name with why it could not be ended, or with ""."""
    closed, cause = [], ""
    # The pid of a window that closed long ago may be another process's by now.
    open_before = {record.name for record in records if tmux.is_running(record.pane)}
    for record in records:
        try:
            tmux.close(record.pane)
            closed.append(record)
        except (UserError, OSError) as error:
            yield record.name, not_ended(record.name, explain(error))
    # The record and the announcement make a server that outlives its window release its name.
    # If they fail, as on a full disk, the other agents have still ended.
    for record in closed:
        try:
            started.write(base, evolve(record, ended_at=now(), ended_by_user=by_user))
        except OSError as error:
            cause = explain(error)
    if not all(wait_until_free(base, record.name, 1) for record in closed):
        try:
            trio.run(_announce, base)
        except (UserError, OSError) as error:
            cause = explain(error)
    for record in closed:
        name = record.name
        if name in open_before and not tmux.wait_until_closed(record.pane):
            yield name, not_ended(name, f"Its process {record.pane.pid} still runs.")
        elif wait_until_free(base, name):
            yield name, ""
        else:
            yield name, not_ended(name, f"Its window is closed, but its server still runs. {cause}")


def not_ended(name: str, cause: str) -> str:
    return f"{name} was not ended. {cause.rstrip('. ')}."


def wait_until_free(base: Base, name: str, seconds: float = 10) -> bool:
    """Wait for a closed host's server to release its name. Return False on timeout."""
    deadline = time.monotonic() + seconds
    while locks.is_held(base, name) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not locks.is_held(base, name)


async def _announce(base: Base) -> None:
    async with open_hub_client(base) as hub:
        await hub.announce()
