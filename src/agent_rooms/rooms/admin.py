"""Pausing, pinning, membership changes and archiving, for all of the user's front ends.

`invite`, `kick`, `notify` and `archive` take names as they were typed, and return the line to show.
"""

from functools import partial

import trio

from agent_rooms.brakes import pauses
from agent_rooms.bridge import machines
from agent_rooms.common.convert import load_typed
from agent_rooms.common.errors import UserError
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.messages import history
from agent_rooms.messages.names import (
    HUMAN,
    did_you_mean,
    label,
    near,
    parse_name,
    parse_room,
    parties,
)
from agent_rooms.messages.quoting import count
from agent_rooms.rooms import clearing, pins, room_files
from agent_rooms.session import (
    activity,
    agent_records,
    agent_states,
    locks,
    membership_changes,
    roster,
)
from agent_rooms.session.agent_record import AgentRecord, MembershipChange
from agent_rooms.settings import settings_of
from agent_rooms.store.base import Base
from agent_rooms.supervisor import supervision
from agent_rooms.tasks import task_lookup
from agent_rooms.usage import budget


async def set_paused(hub: HubClient, room: str | None, paused: bool) -> None:
    """Pause or resume one room, or all of them."""
    await trio.to_thread.run_sync(pauses.pause if paused else pauses.resume, hub.base, room)
    await hub.announce()


async def pause_now(hub: HubClient, room: str | None) -> str:
    """Pause, and also end running turns. Return a summary of which agents can be stopped."""
    base = hub.base
    stopped, interrupted, unstoppable, with_jobs = (list[AgentRecord]() for _ in range(4))
    for record in (b for b in agent_records.read_live(base) if room is None or b.is_in(room)):
        recorded = activity.read(base, record.name, record.pid)
        state = agent_states.of_live_agent(base, record, recorded)
        doing = state.reported
        if recorded.state is None:  # It has no hooks.
            unstoppable += [record] if doing is None or doing.state != "idle" else []
        elif recorded.polled is not None:  # Its host is rarely polled, so "idle" may be stale.
            interrupted.append(record)
        elif doing and doing.state in ("working", "blocked"):
            stopped.append(record)
        if state.has_background_job:
            with_jobs.append(record)
    await trio.to_thread.run_sync(partial(pauses.pause, base, room, ends_turns=True))
    await hub.announce()
    notes = []
    if stopped:
        notes.append(f"Ending the turn of {_listed_names(stopped)}, after its current tool call.")
    if interrupted:
        notes.append(f"Interrupting {_listed_names(interrupted)}, if it is in a turn.")
    if unstoppable:
        notes.append(
            f"Could not stop {_listed_names(unstoppable)}: "
            "if it is in a turn, press Esc at its terminal."
        )
    if with_jobs:
        notes.append(f"The background jobs or timers of {_listed_names(with_jobs)} go on.")
    if elsewhere := [view.name for view in machines.remote_agents(base) if view.state != "offline"]:
        notes.append(f"Could not stop the agents on other machines: {', '.join(elsewhere[:10])}.")
    return " ".join(notes) or "No turn is known to be running."


async def set_budget(hub: HubClient, usd: float | None) -> str:
    """Set or remove the budget. If the old one held the agents, say what becomes of them."""
    if not await trio.to_thread.run_sync(budget.replace, hub.base, usd):
        return ""
    await hub.announce()
    if pauses.paused(hub.base):
        return "The budget's hold is lifted, but your own pause stays. Run: agent-rooms resume"
    return "The agents that were stopped go on."


def pin(base: Base, room: str, text: str) -> str:
    """Set a pin, creating the room if needed, so that rules can be set before agents join."""
    similar = roster.similar_if_new(base, room)
    pins.write(base, room, text)
    if similar is None:
        return f"Pinned in {label(room, HUMAN)}. Each member gets it with its next wake-up."
    base.make_room(room)
    meant = did_you_mean(map(label, similar))
    return f"Pinned in {label(room)}, which is new.{meant} Each agent gets it when it joins."


def unpin(base: Base, room: str) -> str:
    if room not in pins.rooms(base):
        raise UserError(f"{label(room, HUMAN)} has no pin.")
    pins.remove(base, room)
    return f"Removed the pin of {label(room, HUMAN)}."


async def invite(hub: HubClient, name: str, room: str) -> str:
    base, record, room = hub.base, _agent(hub.base, name), _named_room(room)
    if room in record.rooms:
        return f"{record.name} is already in {label(room)}."
    similar = roster.similar_if_new(base, room)
    level = settings_of(base.path).notify
    change = MembershipChange(action="invite", room=room, level=level, at=history.head(base, room))
    await trio.to_thread.run_sync(_post, base, [record], change)
    base.make_room(room)
    await hub.announce()
    new = "" if similar is None else f" The room is new.{did_you_mean(map(label, similar))}"
    when = _when_it_hears(base, record)
    return f"{record.name} is now in {label(room)} (notify={level}).{new} {when}"


async def kick(hub: HubClient, name: str, room: str) -> str:
    base, record, room = hub.base, _agent(hub.base, name), _named_room(room)
    _check_member(record, room)
    held = await trio.to_thread.run_sync(task_lookup.unfinished, base, room)
    await trio.to_thread.run_sync(_post, base, [record], MembershipChange(action="kick", room=room))
    await hub.announce()
    owed = sum(record.name in task.holders for task in held)
    owes = f" It still owes {count(owed, 'task')} there." if owed else ""
    return f"{record.name} is out of {label(room)}.{owes} {_when_it_hears(base, record)}"


async def notify(
    hub: HubClient, level: str, name: str | None = None, room: str | None = None
) -> str:
    """Set whether every message wakes an agent, or only mentions do.

    With no `name` this applies to every agent, and with no `room` to each room that an agent is in.
    """
    base, room = hub.base, _named_room(room) if room else None
    change = load_typed(MembershipChange, {"action": "notify", "level": level, "room": room})
    if name:
        chosen = [_agent(base, name)]
        _check_member(chosen[0], room)
    else:
        if room:
            roster.existing_room(base, room)
        in_any_room = [record for record in agent_records.read_all(base) if record.rooms]
        chosen = [record for record in in_any_room if room is None or room in record.rooms]
    if not chosen:
        raise UserError(f"No agent is in {label(room) if room else 'any room'}.")
    await trio.to_thread.run_sync(_post, base, chosen, change)
    await hub.announce()
    what = "every message" if change.level == "all" else "only mentions"
    where = label(room) if room else "the rooms joined so far"
    return f"In {where}, {what} will wake {_listed_names(chosen)}."


async def archive(hub: HubClient, room: str) -> str:
    """Retire a room. If this is interrupted, running it again finishes the job."""
    room = roster.existing_room(hub.base, parse_room(room, HUMAN))
    plan = await clearing.empty_room(hub, room, HUMAN, "archive")
    members = await trio.to_thread.run_sync(_retire, hub.base, room)
    await hub.announce()
    line = (
        f"Archived {label(room, HUMAN)}: {count(members, 'member')} left, "
        f"{count(len(plan.ended), 'unfinished task')} ended, and "
        f"{count(len(plan.files), 'message')} went to {hub.base.archive / room}."
    )
    return "\n".join([line, *plan.notes])


def _retire(base: Base, room: str) -> int:
    """Take a room's members out, remove its pause and its pin, and return how many left."""
    members = [record for record in agent_records.read_all(base) if room in record.rooms]
    _post(base, members, MembershipChange(action="kick", room=room))
    room_files.remove_if_empty(base, room)
    base.delete(base.paused / room)
    pins.archive(base, room)
    return len(members)


def _agent(base: Base, typed: str) -> AgentRecord:
    name = parse_name(typed)
    if record := agent_records.read(base, name):
        return record
    raise UserError(
        f"There is no agent {name}." + did_you_mean(near(name, agent_records.known_names(base)))
    )


def _named_room(typed: str) -> str:
    room = parse_room(typed, HUMAN)
    if parties(room):
        raise UserError(
            "A direct conversation always holds its two parties, and always wakes them."
        )
    return room


def _check_member(record: AgentRecord, room: str | None) -> None:
    if not record.rooms:
        raise UserError(f"{record.name} is in no room.")
    if room and room not in record.rooms:
        rooms = " ".join(map(label, record.rooms))
        raise UserError(f"{record.name} is not in {label(room)}. Its rooms: {rooms}.")


def _post(base: Base, chosen: list[AgentRecord], change: MembershipChange) -> None:
    if change.action == "kick" and chosen:  # There may be results to forward.
        supervision.want(base)
    for record in chosen:
        membership_changes.post(base, record.name, change)


def _listed_names(chosen: list[AgentRecord]) -> str:
    names = ", ".join(record.name for record in chosen[:10])
    return f"{names} and {len(chosen) - 10} more" if len(chosen) > 10 else names


def _when_it_hears(base: Base, record: AgentRecord) -> str:
    when = "with its next wake-up" if locks.is_held(base, record.name) else "when it returns"
    return f"It hears of this {when}."
