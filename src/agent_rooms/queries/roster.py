"""This module says who is where: it lists the agents and the rooms."""

import os
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache

from attrs import evolve

from agent_rooms import git
from agent_rooms.core import times
from agent_rooms.core.agents.badge import Badge
from agent_rooms.core.agents.views import AgentView, RoomView, UnansweredMention
from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.names import (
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
from agent_rooms.core.messages.tags import REPORT, Selection, by, to
from agent_rooms.queries import index, stops
from agent_rooms.queries.marks import slots_of
from agent_rooms.store import activity, badges, pauses
from agent_rooms.store.base import Base
from agent_rooms.store.liveness import state_of
from agent_rooms.store.room import RoomLog

# An agent's debts are the mentions that it has not answered. All are counted, and the newest this
# many are listed.
MAX_DEBTS = 200


def _badges(base: Base, *, live_only: bool) -> dict[str, Badge | None]:
    names = filter(is_name, badges.live_names(base)) if live_only else badges.known_names(base)
    return {name: badges.read(base, name) for name in sorted(names)}


def agents(base: Base, *, live_only: bool = False) -> list[AgentView]:
    return list(_views(base, _badges(base, live_only=live_only)))


def offline_names(base: Base) -> list[str]:
    """List the names that have no live session. No badge is read, so a damaged one counts too."""
    return sorted(badges.known_names(base).difference(badges.live_names(base)))


def members(base: Base, room: str) -> tuple[list[AgentView], int]:
    """Return a room's live members, and the number of its offline ones."""
    everyone = {badge.name: badge for badge in badges.read_all(base) if badge.is_in(room)}
    live = {name: everyone[name] for name in badges.live_names(base) if name in everyone}
    return list(_views(base, live)), len(everyone) - len(live)


def _views(base: Base, named: Mapping[str, Badge | None]) -> Iterator[AgentView]:
    """Yield a view of each agent. One with no readable badge is left out, unless it is live."""
    for name, badge in named.items():
        state = state_of(base, name, badge.pid if badge else None)
        if badge:
            doing = activity.current(base, name, badge.pid) if state != "offline" else None
            stopped = tuple(stops.holding(base, badge))
            yield AgentView(
                name=name,
                state=state,
                pid=badge.pid,
                rooms=badge.rooms,
                project=badge.project,
                status=badge.status,
                status_ts=times.iso(badge.status_at) if badge.status else None,
                reach=badge.reach,
                stopped_in=next(reversed(stopped), None),
                version=badge.version,
                stops=stopped,
                branch=_branch(badge.project) if state != "offline" else None,
                activity=doing.state if doing else None,
                activity_ts=times.iso(doing.since) if doing else None,
                activity_sure=doing.sure if doing else False,
                wakes=badge.wakes,
                wakes_mentioned=badge.wakes_mentioned,
            )
        elif state != "offline":
            yield AgentView(name=name, state=state)


def _branch(project: str) -> str | None:
    with suppress(ValueError):
        found = git.repository(project) if os.path.isabs(project) else None
        return found.branch if found else None
    return None


def agents_with_debts(base: Base, *, live_only: bool = False) -> list[AgentView]:
    """List the agents, each with the mentions that no later send of its own has answered."""
    named = _badges(base, live_only=live_only)
    debts: dict[str, list[UnansweredMention]] = defaultdict(list)
    counts: Counter[str] = Counter()
    joined: dict[str, dict[str, int]] = defaultdict(dict)
    for badge in filter(None, named.values()):
        for room in badge.rooms:
            joined[room][badge.name] = badge.place(room).joined
    for room in base.room_names():
        for party in parties(room):
            if party_badge := named.get(party):
                joined[room][party] = party_badge.place(room).joined
        for name, count, newest in _debts(RoomLog(base, room), joined[room]):
            counts[name] += count
            debts[name] = sorted(debts[name] + newest, key=lambda debt: debt.ts)[-MAX_DEBTS:]
    return [
        evolve(view, unanswered=tuple(debts[view.name]), unanswered_count=counts[view.name])
        for view in _views(base, named)
    ]


def _debts(
    log: RoomLog, joined: dict[str, int]
) -> Iterator[tuple[str, int, list[UnansweredMention]]]:
    """Yield each member that owes answers in a room, with how many and the newest of them.

    `joined` has the `at` at which each member joined. A member owes an answer to every mention that
    came after that, and after its own last message in the room.
    """
    if not joined:
        return
    slots = index.span_of(log, min(joined.values()))
    tags = {to(ALL), REPORT, *map(to, joined), *map(by, joined)}
    marks = index.marks_of(log, slots, tags)
    has, read = cache(log.has), cache(log.read)

    @cache
    def debt(seq: int) -> UnansweredMention | None:
        message = read(seq)
        return UnansweredMention(log.room, seq, message.sender, message.ts) if message else None

    def at_of(seq: int) -> int:
        message = read(seq)
        return message.at if message else 0

    for name, since in joined.items():
        own = slots_of(marks.pick(Selection((by(name),)), slots), newest_first=True)
        last_own = next(filter(has, own), slots.start - 1)
        silence = range(last_own + 1, slots.stop)
        asked = marks.pick(Selection((to(name), to(ALL)), (REPORT,)), silence)
        mentions = list(filter(has, slots_of(asked)))
        owed = mentions[bisect_right(mentions, since, key=at_of) :]
        if owed:
            yield name, len(owed), list(filter(None, map(debt, owed[-MAX_DEBTS:])))


def _known_rooms(base: Base, everyone: Sequence[Badge]) -> list[str]:
    """List the rooms that have a folder, and those that have only members, as after a reset."""
    return sorted({*base.room_names(), *(room for badge in everyone for room in badge.rooms)})


def rooms(base: Base) -> list[RoomView]:
    everyone = badges.read_all(base)
    views = []
    for room in _known_rooms(base, everyone):
        last = next(RoomLog(base, room).newest_first(), None)
        views.append(
            RoomView(
                room=room,
                members=tuple(parties(room) or (b.name for b in everyone if room in b.rooms)),
                last_seq=last.seq if last else None,
                last_ts=last.ts if last else None,
                paused=pauses.is_paused(base, room),
            )
        )
    return views


def similar_if_new(base: Base, room: str) -> list[str] | None:
    """List the rooms that may have been meant by a new one. Return None if it is not new.

    A direct conversation never counts as new.
    """
    if parties(room) or RoomLog(base, room).exists():
        return None
    known = _known_rooms(base, badges.read_all(base))
    return None if room in known else near(room, (r for r in known if visible_to(r, None)))


def existing_room(base: Base, room: str, known: str = HUMAN) -> str:
    """Return the room if it exists, or else refuse and suggest near matches.

    A direct conversation exists as soon as its parties do. The party `known` needs no badge.
    """
    if (similar := similar_if_new(base, room)) is not None:
        raise Refusal(f"There is no room {label(room)}." + did_you_mean(map(label, similar)))
    if parties(room) and not RoomLog(base, room).exists():
        names = badges.known_names(base)
        for name in set(parties(room)) - names - {known, HUMAN, SCRIPT}:
            matches = (f"@{match}" for match in near(name, names - {known}))
            raise Refusal(f"There is no agent @{name}." + did_you_mean(matches))
    return room
