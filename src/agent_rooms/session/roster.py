"""Lists the agents and the rooms."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from attrs import evolve

from agent_rooms.brakes import pauses, stops
from agent_rooms.common import git, times
from agent_rooms.common.errors import UserError
from agent_rooms.delivery.position import Category, covers
from agent_rooms.messages.message import STOP, Message
from agent_rooms.messages.names import (
    ALL,
    HUMAN,
    SCRIPT,
    did_you_mean,
    is_name,
    label,
    near,
    parties,
    visible_to,
)
from agent_rooms.messages.tags import CALL_TO_ALL, Selection, by, to
from agent_rooms.messages.unanswered import Unanswered, Which
from agent_rooms.server.listings import attach_command, start_command
from agent_rooms.session import agent_records, agent_states, locks
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.session.agent_state import STUCK
from agent_rooms.session.liveness import state_of
from agent_rooms.session.views import AgentView, RoomView, UnansweredMention
from agent_rooms.store import index
from agent_rooms.store.base import Base
from agent_rooms.store.room import RoomCache, RoomLog
from agent_rooms.supervisor import stall_words, supervision
from agent_rooms.tasks import offering
from agent_rooms.tasks.offers import Offer
from agent_rooms.tasks.task import task_from
from agent_rooms.usage import records as usage_records

# All of an agent's unanswered mentions are counted, and the newest this many are listed.
MAX_UNANSWERED = 200

_newest = RoomCache[Message | None]()


def _records(base: Base, *, live_only: bool) -> dict[str, AgentRecord | None]:
    names = (
        filter(is_name, agent_records.live_names(base))
        if live_only
        else agent_records.known_names(base)
    )
    return {name: agent_records.read(base, name) for name in sorted(names)}


def agents(base: Base, *, live_only: bool = False) -> list[AgentView]:
    return list(_views(base, _records(base, live_only=live_only)))


def offline_names(base: Base) -> list[str]:
    """List the names with no live session. Records are not parsed, so damaged ones count too."""
    return sorted(agent_records.known_names(base).difference(agent_records.live_names(base)))


def members(base: Base, room: str) -> tuple[list[AgentView], int]:
    """Return a room's live members, and the number of its offline ones."""
    everyone = {
        record.name: record for record in agent_records.read_all(base) if record.is_in(room)
    }
    live = {name: everyone[name] for name in agent_records.live_names(base) if name in everyone}
    return list(_views(base, live)), len(everyone) - len(live)


def _views(base: Base, named: Mapping[str, AgentRecord | None]) -> Iterator[AgentView]:
    """Leave out an agent with no readable record, unless it is live."""
    time = supervision.awake_time(base)
    live = set(agent_records.live_names(base))
    for name, record in named.items():
        state = state_of(base, name, record.pid if record else None) if name in live else "offline"
        if record:
            agent = (
                agent_states.of_live_agent(base, record, time=time) if state != "offline" else None
            )
            doing = agent.reported if agent else None
            is_stuck = agent is not None and agent.doing in STUCK and state == "alive"
            usage = usage_records.read(base, name)
            stopped = tuple(stops.holding(base, record))
            yield AgentView(
                name=name,
                state=state,
                pid=record.pid,
                rooms=record.rooms,
                project=record.project,
                status=record.status,
                status_ts=times.iso(record.status_at) if record.status else None,
                reach=record.reach if state == "offline" else locks.reach_of(base, record),
                stopped_in=next(reversed(stopped), None),
                version=record.version,
                stops=stopped,
                branch=_branch(record.project) if state != "offline" else None,
                activity=doing.state if doing else None,
                activity_ts=times.iso(doing.since) if doing else None,
                activity_sure=doing.sure if doing else False,
                stuck=agent.doing if agent and is_stuck and not record.needs_restart else None,
                cause=(stall_words.trouble(agent, time) or None) if agent else None,
                tokens=usage.known_tokens if usage else None,
                cost_usd=usage.known_cost if usage else None,
                wakes=record.wakes,
                wakes_mentioned=record.wakes_mentioned,
                command=start_command(name) if state == "offline" else attach_command(name),
            )
        elif state != "offline":
            yield AgentView(name=name, state=state)


def _branch(project: str) -> str | None:
    with suppress(ValueError):
        found = git.repository(project) if os.path.isabs(project) else None
        return found.branch if found else None
    return None


def agents_with_unanswered(
    base: Base, *, live_only: bool = False, are_listed: bool = True
) -> list[AgentView]:
    """Without `are_listed`, the mentions are only counted."""
    named, rooms = _records(base, live_only=live_only), base.room_names()
    members: dict[str, list[AgentRecord]] = defaultdict(list)
    for record in filter(None, named.values()):
        for room in record.rooms:
            members[room].append(record)
    for room in rooms:
        members[room] += filter(None, map(named.get, parties(room)))
    index.open_work_in(base, rooms)  # Reading them together is quicker than one by one.
    unanswered: dict[str, dict[str, list[Unanswered]]] = defaultdict(dict)
    for room, records in members.items():
        for name, mentions in _unanswered(base, room, records).items():
            unanswered[name][room] = mentions
    views, offers = [], offering.read(base)
    for view in _views(base, named):
        own, agent = unanswered[view.name], named[view.name]
        unattended = (_unattended(base, r, own[r], view, agent, offers) for r in own if agent)
        views.append(
            evolve(
                view,
                unanswered=_newest_of(own) if are_listed else (),
                unanswered_count=sum(map(len, own.values())),
                unattended_count=sum(unattended),
            )
        )
    return views


def _newest_of(by_room: Mapping[str, list[Unanswered]]) -> tuple[UnansweredMention, ...]:
    found = ((room, mention) for room, mentions in by_room.items() for mention in mentions)
    newest = sorted(found, key=lambda each: each[1].ts)[-MAX_UNANSWERED:]
    return tuple(UnansweredMention(room, m.seq, m.sender, m.ts) for room, m in newest)


def _unattended(
    base: Base,
    room: str,
    mentions: list[Unanswered],
    view: AgentView,
    record: AgentRecord,
    offers: Mapping[str, Sequence[Offer]],
) -> int:
    """A task that an agent holds has a standing instead, and an open one may be for another."""
    tasks = index.open_work(base, room).book.tasks
    is_working = view.state == "alive" and view.activity == "working" and not view.stuck
    position = record.position(room)

    def is_for_it(seq: int) -> bool:
        task = task_from(tasks[seq].message)
        return not task.holders and any(o.name == view.name for o in offers.get(task.key, ()))

    def is_pushed(mention: Unanswered) -> bool:
        category: Category = "stopped" if mention.brake == STOP else "mentions"
        return covers(position.edges("pushed", category), mention.at)

    return sum(
        (m.seq not in tasks or is_for_it(m.seq)) and not (is_working and is_pushed(m))
        for m in mentions
    )


def _unanswered(base: Base, room: str, members: list[AgentRecord]) -> dict[str, list[Unanswered]]:
    if not members:
        return {}
    work, joined = index.open_work(base, room), {m.name: m.position(room).joined for m in members}
    found: dict[str, list[Unanswered]] = {name: [] for name in joined}
    for mention in index.unanswered(base, room, Which(of=list(joined))):
        if mention.at > joined[mention.name]:
            found[mention.name].append(mention)
    tasks = work.tasks
    queued = {task.message.seq for task in tasks if task.behind}
    offered = [t.message for t in tasks if t.state == "open" and ALL in t.message.mentions]
    for name, since in joined.items():
        others = [m for m in work.awaited_from(name) if m.step == "new"]
        if work.awaiting.get(ALL) or offered:
            # Any message from the agent answers every earlier `@all`.
            own = index.select(base, room, Selection((by(name),)), since, newest_first=True)
            silent_since = next((message.at for message in own), since)
            others += index.select(base, room, Selection((CALL_TO_ALL,), (to(name),)), silent_since)
            others += (m for m in offered if m.at > silent_since)
        awaited = (m for m in others if m.at > since and name not in m.answered)
        found[name] += (Unanswered.of(m, name) for m in awaited if m.seq not in queued)
    return found


def _known_rooms(base: Base, everyone: Sequence[AgentRecord]) -> list[str]:
    """List the rooms that have a folder, and those that have only members, as after a reset."""
    return sorted({*base.room_names(), *(room for record in everyone for room in record.rooms)})


def _newest_in(log: RoomLog) -> Message | None:
    return _newest.get(log, lambda: next(log.newest_first(), None))


def rooms(base: Base) -> list[RoomView]:
    everyone = agent_records.read_all(base)
    views, members = [], defaultdict(list)
    for record in everyone:
        for room in record.rooms:
            members[room].append(record.name)
    for room in _known_rooms(base, everyone):
        last = _newest_in(RoomLog(base, room))
        views.append(
            RoomView(
                room=room,
                members=tuple(parties(room) or members[room]),
                last_seq=last.seq if last else None,
                last_ts=last.ts if last else None,
                paused=pauses.is_paused(base, room),
            )
        )
    return views


def similar_if_new(base: Base, room: str) -> list[str] | None:
    """Return the rooms that a new name may be a typo for, or None if it exists or is direct."""
    if parties(room) or RoomLog(base, room).exists():
        return None
    known = _known_rooms(base, agent_records.read_all(base))
    return None if room in known else near(room, (r for r in known if visible_to(r, None)))


def existing_room(base: Base, room: str, known: str = HUMAN) -> str:
    """Return `room` if it exists, or else raise `UserError` with near matches.

    A direct conversation exists as soon as its parties do. The party `known` needs no record.
    """
    if (similar := similar_if_new(base, room)) is not None:
        raise UserError(f"There is no room {label(room)}." + did_you_mean(map(label, similar)))
    if parties(room) and not RoomLog(base, room).exists():
        names = agent_records.known_names(base)
        for name in set(parties(room)) - names - {known, HUMAN, SCRIPT}:
            matches = (f"@{match}" for match in near(name, names - {known}))
            raise UserError(f"There is no agent @{name}." + did_you_mean(matches))
    return room
