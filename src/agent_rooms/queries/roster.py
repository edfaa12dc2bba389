"""Who is where: the lists of agents and of rooms."""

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

# An agent's unanswered mentions are all counted, and the newest this many are listed.
MAX_DEBTS = 200


def _badges(base: Base, *, live_only: bool) -> dict[str, Badge | None]:
    names = filter(is_name, badges.live_names(base)) if live_only else badges.known_names(base)
    return {name: badges.read(base, name) for name in sorted(names)}


def agents(base: Base, *, live_only: bool = False) -> list[AgentView]:
    return list(_views(base, _badges(base, live_only=live_only)))


def offline_names(base: Base) -> list[str]:
    """No badge is read for this, so a damaged one is among them."""
    return sorted(badges.known_names(base).difference(badges.live_names(base)))


def members(base: Base, room: str) -> tuple[list[AgentView], int]:
    """A room's live members, and the number of its offline ones."""
    everyone = {badge.name: badge for badge in badges.read_all(base) if badge.is_in(room)}
    live = {name: everyone[name] for name in badges.live_names(base) if name in everyone}
    return list(_views(base, live)), len(everyone) - len(live)


def _views(base: Base, named: Mapping[str, Badge | None]) -> Iterator[AgentView]:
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
    """The agents, each with the mentions that no later send of its own has answered."""
    named = _badges(base, live_only=live_only)
    debts: dict[str, list[UnansweredMention]] = defaultdict(list)
    counts: Counter[str] = Counter()
    joined: dict[str, dict[str, int]] = defaultdict(dict)
    for badge in filter(None, named.values()):
        for room in badge.rooms:
            joined[room][badge.name] = badge.place(room).joined
    for room in base.room_names():
        joined[room] |= {n: b.place(room).joined for n in parties(room) if (b := named.get(n))}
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
    """Each member that owes answers here, how many, and the newest of them."""
    if not joined:
        return
    span = index.span_of(log, min(joined.values()))
    tags = {to(ALL), REPORT, *map(to, joined), *map(by, joined)}
    marks = index.marks_of(log, span, tags)
    has, read = cache(log.has), cache(log.read)
    debt = cache(
        lambda seq: UnansweredMention(log.room, seq, m.sender, m.ts) if (m := read(seq)) else None
    )
    for name, since in joined.items():
        own = slots_of(marks.pick(Selection((by(name),)), span), newest_first=True)
        silence = range(next(filter(has, own), span.start - 1) + 1, span.stop)
        asked = marks.pick(Selection((to(name), to(ALL)), (REPORT,)), silence)
        owed = list(filter(has, slots_of(asked)))
        del owed[: bisect_right(owed, since, key=lambda seq: m.at if (m := read(seq)) else 0)]
        if owed:
            yield name, len(owed), list(filter(None, map(debt, owed[-MAX_DEBTS:])))


def _known_rooms(base: Base, everyone: Sequence[Badge]) -> list[str]:
    """Rooms with a folder, and those that a reset has emptied under their members."""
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
    """None if the room exists or is direct; else the rooms that it may be a slip for."""
    if parties(room) or RoomLog(base, room).exists():
        return None
    known = _known_rooms(base, badges.read_all(base))
    return None if room in known else near(room, (r for r in known if visible_to(r, None)))


def existing_room(base: Base, room: str, known: str = HUMAN) -> str:
    """The room, or a refusal with near matches.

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
