"""Builds the `AgentState` of a live, offline or remote agent."""

from collections.abc import Sequence

from attrs import evolve

from agent_rooms.brakes import stops
from agent_rooms.common import times
from agent_rooms.common.awake_time import AwakeTime
from agent_rooms.session import activity, progress
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.session.agent_state import ActivityRecord, AgentState, derive_state
from agent_rooms.session.liveness import is_suspended
from agent_rooms.session.views import Activity, AgentView
from agent_rooms.store.base import Base
from agent_rooms.supervisor import supervision
from agent_rooms.tasks.remote import RemoteWork
from agent_rooms.team import started

# Roughly how long another machine takes to get a message, wake its agent and report that.
_ROUND_TRIP = 10 * times.SECOND


def of_live_agent(
    base: Base,
    agent_record: AgentRecord,
    record: ActivityRecord | None = None,
    reported: Activity | None = None,
    time: AwakeTime | None = None,
) -> AgentState:
    """The agent's own server passes `record` and `reported`, which are fresher than the files."""
    record = record or activity.read(base, agent_record.name, agent_record.pid)
    if agent_record.reach == "pull":
        record = activity.woken_by_a_wait(base, agent_record.name, record)
    reported = reported or activity.reported_activity(record)
    time = time or supervision.awake_time(base)
    hang = progress.hang_of(base, agent_record.name, record, reported)
    state = derive_state(record, reported, hang, time, can_be_woken=agent_record.reach != "pull")
    if agent_record.needs_restart or is_suspended(agent_record.pid):
        state = AgentState(
            doing="blocked", since=state.since, news_at=state.news_at, reported=reported
        )
    stopped_in = tuple(stops.holding(base, agent_record))
    return evolve(state, rooms=agent_record.rooms, stopped_in=stopped_in, moved=agent_record.moved)


def of_offline_agent(base: Base, name: str) -> AgentState:
    record = activity.read_last(base, name)
    crash = crash_of(base, name, record)
    return AgentState(
        doing="offline",
        since=crash.crashed_at if crash else 0,
        news_at=record.news_at,
        last_words=record.last_words,
        not_restarted=crash.not_restarted if crash else "",
        restart_is_waiting=crash is not None and crash.restart_is_waiting,
    )


def crash_of(base: Base, name: str, last: ActivityRecord) -> started.Started | None:
    """Return the record of an agent's `start`, if the session that wrote `last` crashed."""
    record = started.read(base, name)
    return record if record and record.crashed_at > max(last.alive_at, record.ended_at) else None


def of_remote_agent(
    view: AgentView, work: RemoteWork | None, reminded: Sequence[str], asked_ago: int
) -> AgentState:
    """`asked_ago` is how long ago it was last given a task or a mention here."""
    if view.state == "offline" or work is None:
        return AgentState(doing="offline", news_at=work.news_at if work else 0)
    doing = "working" if work.doing == "idle" and asked_ago < _ROUND_TRIP else work.doing
    return evolve(work, doing=doing, rooms=view.rooms, reminded=tuple(reminded))
