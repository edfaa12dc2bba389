"""Reading what standings need to know about each agent, on this machine and on others."""

from collections.abc import Sequence

from attrs import evolve, fields_dict, frozen

from agent_rooms.core import times
from agent_rooms.core.agents.activity import (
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
    if badge.needs_restart or is_suspended(badge.pid):  # Only the person can bring it back.
        situation = Situation(doing="blocked", since=situation.since, news_at=situation.news_at)
    return evolve(
        situation,
        rooms=badge.rooms,
        stopped_in=tuple(stops.holding(base, badge)),
        moved=badge.moved,
        told=badge.told,
    )


def of_offline_agent(base: Base, name: str) -> Situation:
    record = activity.read_last(base, name)
    return Situation(doing="offline", news_at=record.news_at, last_words=record.last_words)


def of_remote_agent(
    view: AgentView, work: RemoteWork | None, reminded: Sequence[str], last_asked: int
) -> Situation:
    """`last_asked` is when it was last given a task or a mention here."""
    if view.state == "offline" or work is None:
        return Situation(doing="offline")
    shared = {k: getattr(work, k) for k in fields_dict(RemoteWork) if k in fields_dict(Situation)}
    situation = Situation(**shared, reminded=tuple(reminded))
    if situation.doing == "idle" and now() - last_asked < _ROUND_TRIP:
        situation = evolve(situation, doing="working")
    return evolve(situation, rooms=view.rooms)
