"""Reading what standings need to know about each agent, on this machine and on others."""

from collections.abc import Sequence

from attrs import evolve, fields_dict, frozen

from agent_rooms.core import times
from agent_rooms.core.agents.activity import (
    BENEFIT_OF_THE_DOUBT,
    ActivityRecord,
    Situation,
    situation_of,
)
from agent_rooms.core.agents.badge import Badge
from agent_rooms.core.agents.views import Activity, AgentView
from agent_rooms.core.work.remote import RemoteWork
from agent_rooms.queries import stops
from agent_rooms.store import activity
from agent_rooms.store.base import Base, now
from agent_rooms.store.liveness import is_suspended

# Another machine takes about this long to get a message, wake its agent, and say so.
_ROUND_TRIP = 10 * times.SECOND


@frozen
class OwnState:
    """What a server knows of its own agent, which may be newer than the files."""

    badge: Badge
    record: ActivityRecord
    shown: Activity | None
    can_be_woken: bool


def read_own_state(base: Base, badge: Badge) -> OwnState:
    record = activity.read(base, badge.name, badge.pid)
    return OwnState(badge, record, activity.witnessed_activity(record), badge.reach != "pull")


def of_live_agent(base: Base, state: OwnState) -> Situation:
    badge = state.badge
    situation = situation_of(state.record, state.shown, now(), can_be_woken=state.can_be_woken)
    if is_suspended(badge.pid):  # Only the person can bring it back.
        situation = Situation(doing="blocked", since=situation.since, news_at=situation.news_at)
    return evolve(
        situation,
        rooms=badge.rooms,
        stopped_in=tuple(stops.holding(base, badge)),
        moved=badge.moved,
        told=badge.told if state.record.alive_at else None,
    )


def since_it_was_asked(situation: Situation, last_asked: int) -> Situation:
    """Count being asked as a sign of life, for a session of a release that records none."""
    is_recent = situation.is_out_of_sight and now() - last_asked < BENEFIT_OF_THE_DOUBT
    return evolve(situation, is_presumed_working=True) if is_recent else situation


def of_offline_agent(base: Base, name: str) -> Situation:
    record = activity.read_last(base, name)
    return Situation(doing="offline", news_at=record.news_at, last_words=record.last_words)


def of_remote_agent(
    view: AgentView, work: RemoteWork | None, reminded: Sequence[str], last_asked: int
) -> Situation:
    """`last_asked` is when it was last given a task or a mention here."""
    if view.state == "offline":
        return Situation(doing="offline")
    if work:
        shared = {
            k: getattr(work, k) for k in fields_dict(RemoteWork) if k in fields_dict(Situation)
        }
        situation = Situation(**shared, reminded=tuple(reminded))
    else:
        situation = _of_an_old_machines_agent(view, last_asked)
    if situation.doing == "idle" and now() - last_asked < _ROUND_TRIP:
        situation = evolve(situation, doing="working")
    return evolve(situation, rooms=view.rooms)


def _of_an_old_machines_agent(view: AgentView, last_asked: int) -> Situation:
    since = times.from_iso(view.activity_ts) if view.activity_ts else 0
    if view.state == "suspended" or view.activity == "blocked":
        return Situation(doing="blocked", since=since)
    if view.activity == "limited":
        return Situation(doing="limited", since=since)
    if view.activity == "working" and view.activity_sure:
        return Situation(doing="working", since=since)
    is_recent = now() - max(since, last_asked) < BENEFIT_OF_THE_DOUBT
    return Situation(doing="idle", since=since, is_out_of_sight=True, is_presumed_working=is_recent)
