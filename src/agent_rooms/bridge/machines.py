"""Reports on the other machines and the link to them, from the bridge's files."""

from collections.abc import Iterator
from typing import Literal

from attrs import evolve

from agent_rooms.bridge import links
from agent_rooms.bridge.links import Link, Machine
from agent_rooms.clock import awake, now
from agent_rooms.common import times
from agent_rooms.common.errors import UserError
from agent_rooms.messages.names import HUMAN, label
from agent_rooms.session.liveness import is_suspended
from agent_rooms.session.views import AgentView
from agent_rooms.store.base import Base
from agent_rooms.tasks.remote import RemoteWork

Finding = tuple[Literal["ok", "warn", "fail"], str]

# A machine publishes its presence this often, and counts as offline after missing three. These
# deadlines count awake time: a machine that sleeps hears nothing, whoever is there.
PRESENCE_EVERY = 30 * times.SECOND
_EXPIRY = 3 * PRESENCE_EVERY
# A bridge writes its health every 5 seconds, and counts as frozen after this long without.
_FROZEN_AFTER = 30 * times.SECOND

NO_BRIDGE = "no bridge is running; a session starts one, and so does `agent-rooms bridge`"


def _machines(base: Base, link: Link | None) -> dict[str, Machine]:
    return dict(sorted(links.read_health(base).machines.items())) if link else {}


def _is_gone(machine: Machine) -> bool:
    # A reading in the future is from before this machine was restarted.
    return machine.heard_awake is None or not 0 <= awake() - machine.heard_awake <= _EXPIRY


def just_read(machine: Machine, earlier: Machine | None) -> Machine:
    """Date a presence that has just been read on the awake clock, and count its machine's returns.

    A new connection rereads the last presence. If the server slept with this machine, that looks as
    old as the sleep was long, so the earlier date stands until it expires.
    """
    heard = awake() - max(0, now() - machine.heard)
    machine = evolve(machine, heard_awake=heard, returns=earlier.returns if earlier else 0)
    if earlier is None:
        return machine
    if not _is_gone(earlier):
        return evolve(machine, heard_awake=max(heard, earlier.heard_awake or 0))
    return machine if _is_gone(machine) else evolve(machine, returns=earlier.returns + 1)


def remote_agents(base: Base, *, users: bool = False) -> list[AgentView]:
    """List the remote agents in rooms that we share. `users` adds each `human@machine`."""
    link, views = links.read(base), []
    for name, machine in _machines(base, link).items():
        user = AgentView(name=f"{HUMAN}@{name}", state="alive", rooms=machine.rooms)
        for agent in (*machine.agents, *([user] if users else [])):
            if _is_gone(machine):
                agent = AgentView(name=agent.name, state="offline", rooms=agent.rooms)
            if rooms := tuple(room for room in agent.rooms if link and room in link.rooms):
                views.append(evolve(agent, rooms=rooms))
    return views


def remote_work(base: Base) -> dict[str, RemoteWork]:
    """Return what the other machines report of their agents.

    A machine's return ends its agents' stalls, as a new session does, so it must raise `news_at`.
    That is on the other machine's clock, so the count of returns is added, and not a time of ours.
    """
    return {
        name: evolve(
            RemoteWork(doing="offline") if _is_gone(machine) else work,
            news_at=work.news_at + machine.returns,
        )
        for machine in _machines(base, links.read(base)).values()
        for name, work in machine.work.items()
    }


def listeners(base: Base, room: str) -> list[str]:
    """List the remote agents that any message in `room` wakes, even without a mention."""
    machines = _machines(base, links.read(base)).values()
    return [name for machine in machines for name in machine.listeners.get(room, ())]


def link_problem(base: Base) -> str:
    """Return why the link is down, or "" if it is up."""
    if (link := links.read(base)) and link.exposure:
        return link.exposure
    if not links.has_bridge(base):
        return NO_BRIDGE
    health = links.read_health(base)
    if health.pid and (awake() - health.awake > _FROZEN_AFTER or is_suspended(health.pid)):
        return f"the bridge (pid {health.pid}) is frozen; continue it or kill it"
    return health.problem


def is_shared(base: Base, room: str) -> bool:
    link = links.read(base)
    return link is not None and room in link.rooms


def outage(base: Base, room: str) -> str:
    """Return a warning for a sender if `room` is shared but not syncing, or else ""."""
    if not is_shared(base, room):
        return ""
    if why := link_problem(base):
        return f"The link is down ({why}): other machines get this once it is back."
    if why := links.read_health(base).stopped.get(room, ""):
        return f"{_stopped_line(room, why)} Other machines get this after that."
    return ""


def _stopped_line(room: str, why: str) -> str:
    return f"Sharing of {label(room)} has stopped: {why}."


def _stopped_rooms(base: Base, link: Link) -> list[str]:
    stopped = links.read_health(base).stopped
    return [_stopped_line(room, why) for room, why in stopped.items() if room in link.rooms]


def _link_line(link: Link, why: str) -> str:
    return f"Link to {link.where} as {link.machine}: {f'down: {why}' if why else 'up'}."


def _others(base: Base, link: Link) -> Iterator[str]:
    yield f"Shared rooms: {', '.join(map(label, sorted(link.rooms))) or 'none'}."
    for name, machine in _machines(base, link).items():
        state = "offline" if _is_gone(machine) else "online"
        rooms = ", ".join(map(label, machine.rooms)) or "nothing"
        yield f"Machine {name}: {state}, heard {times.ago(machine.heard, now())}, shares {rooms}."


def summary(base: Base) -> list[str]:
    link = links.read(base)
    if link is None:
        return []
    return [_link_line(link, link_problem(base)), *_stopped_rooms(base, link), *_others(base, link)]


def findings(base: Base) -> Iterator[Finding]:
    """Yield the lines of `doctor` about the link and the other machines."""
    try:
        link = links.load(base)
    except UserError as damage:
        yield "fail", str(damage)
        return
    if link:
        why = link_problem(base)
        yield "warn" if why == NO_BRIDGE else "fail" if why else "ok", _link_line(link, why)
        yield from (("fail", line) for line in _stopped_rooms(base, link))
        if not why and (advice := links.read_health(base).advice):
            yield "warn", advice
        yield from (("ok", line) for line in _others(base, link))
