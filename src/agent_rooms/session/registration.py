"""Builds the agent record for a name, and finds what it missed while offline.

This reads many files, so it runs in a thread.
"""

import os
from functools import partial

from attrs import evolve, frozen

from agent_rooms import __version__
from agent_rooms.brakes import stops
from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.git import repository
from agent_rooms.common.times import SECOND
from agent_rooms.delivery import showing
from agent_rooms.delivery.position import ReadPosition
from agent_rooms.delivery.read_state import ReadState
from agent_rooms.delivery.showing import Missed
from agent_rooms.delivery.stored_backlog import backlog_of, heads_of, skipped_in
from agent_rooms.hosts.declared import DECLARED
from agent_rooms.messages import history
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import parties
from agent_rooms.messages.tags import Selection, by, to
from agent_rooms.session import activity, agent_records, membership_changes
from agent_rooms.session.agent_record import AgentRecord, Origin, Reach
from agent_rooms.store import index
from agent_rooms.store.base import Base, token

# A polled host's turn is recorded up to this long after the message that began it.
_NOTICED_WITHIN = 5 * SECOND
_KEPT_FORMER_SESSIONS = 16


@frozen
class Registration:
    read_state: ReadState
    missed: Missed
    # How far `missed` reaches in each room that is not paused.
    heads: dict[str, int]
    # What must wake it later: queued tasks, and results that are not yet complete.
    withheld: list[Message]
    # The other repository in which the name was last used.
    elsewhere: str = ""
    # Whether its record was damaged, so that what it had read is unknown.
    is_recovered: bool = False


def record_of_session(base: Base, session: str) -> AgentRecord | None:
    """Return the record of the name that a host's session last held, even if another has it now."""
    everyone = agent_records.read_all(base)
    held = [record for record in everyone if session in record.sessions]
    lost = [record for record in everyone if session in record.former_sessions]
    return max(held or lost, key=lambda record: record.registered_at, default=None)


def prepare(
    base: Base, name: str, *, origin: Origin, sessions: tuple[str, str], reach: Reach, notify: str
) -> Registration:
    """Build the registration for a name whose lock is held. The caller writes the record.

    `sessions` has the host's first and current ids for the session. If the name comes from another
    repository, its unread messages and its tasks are left behind.
    """
    earlier, project = agent_records.read(base, name), origin.folder
    is_recovered = earlier is None and agent_records.set_aside_if_damaged(base, name)
    if is_recovered:
        earlier = _recovered(base, name)
    record = earlier or AgentRecord(name=name, pid=0, rooms=(), registered_at="")
    ours, theirs = repository(project), record.repository or _repository(record.project)
    is_resumed = sessions[-1] in record.sessions
    has_moved = ours and theirs and not is_resumed and not ours.was_at(theirs, record.repository_id)
    known = record.sessions if is_resumed else tuple(filter(None, sessions))
    former = [s for s in (*record.former_sessions, *record.sessions) if s not in known]
    # Without a session id, assume that the conversation is the same one.
    continues = is_resumed or not sessions[-1]
    record = evolve(
        record,
        pid=os.getpid(),
        registered_at=times.iso(now()),
        project=project,
        origin=origin,
        repository=ours.common if ours else theirs,
        repository_id=ours.id if ours else record.repository_id,
        sessions=tuple(dict.fromkeys(known)),
        former_sessions=tuple(former[-_KEPT_FORMER_SESSIONS:]),
        status="",
        status_at=0,
        reach=reach,
        version=__version__,
        outdated=False,
        key=token(),
        pinned=record.pinned if continues else (),
        wakes=record.wakes if continues else 0,
        wakes_mentioned=record.wakes_mentioned if continues else 0,
    )
    heads = heads_of(base, record)
    # A room with no read position starts from now. The exception is a direct conversation of a name
    # that was known, which stays unread from its start.
    fresh = {
        room: ReadPosition("all", heads[room]).seen_up_to(heads[room])
        for room in (record.rooms if earlier else heads)
    }
    positions = {
        room: position.following(notify) for room, position in (fresh | record.positions).items()
    }
    if earlier:
        positions = without_lost_pushes(base, earlier, positions)
    read_state = ReadState(
        evolve(record, positions=positions), heads, partial(skipped_in, base, name)
    )
    for room, at in heads.items():
        # Find out whether a user has lifted any stop that still affects this agent.
        unseen_from = [each.after for each in read_state.not_yet("seen", room, "stopped", 0, at)]
        oldest_stop = min(record.stops.get(room, at), at, *unseen_from)
        read_state.lift(room, stops.lifted(base, room, oldest_stop))
    if not earlier:
        # Pending changes were meant for an earlier agent of this name, which was removed.
        membership_changes.clear(base, membership_changes.pending(base, name))
    backlog = backlog_of(base, read_state, heads)
    missed = showing.missed(backlog)
    read_state.mark_empty(backlog.found_empty)
    read_state.keep_from_waking(["talk"], backlog.heads)
    if has_moved:
        read_state.skip(heads)
        read_state.update(moved=now(), moved_from=theirs)
        return Registration(
            read_state, Missed([], missed.more + len(missed.newest)), {}, [], theirs
        )
    withheld = backlog.withheld()
    return Registration(read_state, missed, backlog.heads, withheld, is_recovered=is_recovered)


def _recovered(base: Base, name: str) -> AgentRecord:
    """Rebuild a damaged record from the messages.

    The agent is in each room from where it first wrote or was mentioned there. All its mentions are
    unread, since a repeat does less harm than a loss.
    """
    positions = {}
    for room in (room for room in base.room_names() if not parties(room)):
        if first := next(index.select(base, room, Selection((to(name), by(name)))), None):
            position = ReadPosition(joined=first.at - 1).seen_up_to(first.at - 1)
            positions[room] = position.marking(("seen", "talk", 0, history.head(base, room)))
    return AgentRecord(
        name=name, pid=0, rooms=tuple(positions), registered_at="", positions=positions
    )


def without_lost_pushes(
    base: Base, earlier: AgentRecord, positions: dict[str, ReadPosition]
) -> dict[str, ReadPosition]:
    """Forget the last session's unseen pushes that may not have reached its model.

    An unconfirmed channel may have dropped them. Posts that queue in a host are lost when it exits.
    If hooks ran, they marked every post that reached the model as seen. Without hooks, any post
    since the start of an unfinished turn may still have been queued.
    """
    last, host = activity.read(base, earlier.name, earlier.pid), DECLARED.get(earlier.origin.host)
    was_in_an_unknown_host = earlier.reach == "pull" and not earlier.origin.host
    is_unconfirmed = earlier.reach == "unconfirmed" or was_in_an_unknown_host
    if is_unconfirmed or (earlier.reach == "inbox" and last.state is not None):
        after = 0
    elif host and host.queues_posts and last.state in ("working", "blocked"):
        after = last.turn_since - _NOTICED_WITHIN
    else:
        return positions
    return {room: position.unpushed(after) for room, position in positions.items()}


def _repository(project: str) -> str:
    found = repository(project) if project else None
    return found.common if found else ""
