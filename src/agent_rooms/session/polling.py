"""Follows the turns of a host that has no hooks, by polling it."""

import logging
from collections.abc import Callable
from contextlib import suppress

import trio
from attrs import evolve

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.common.times import MINUTE
from agent_rooms.session.activity_recorder import ActivityRecorder
from agent_rooms.session.agent_state import ActivityRecord
from agent_rooms.session.failure import Failure
from agent_rooms.session.host import Host, HostReport

log = logging.getLogger(__name__)

# How often the host is asked while the agent has a turn, a task or a failure.
POLL_SECONDS = 2.0
# How often it is asked otherwise, to notice a turn that the user begins and then leaves.
IDLE_POLL_SECONDS = 30.0
_ANSWER_SECONDS = 5


class Poller:
    def __init__(
        self, host: Host, activity: ActivityRecorder, on_progress: Callable[[], None] = lambda: None
    ) -> None:
        self._host = host
        self._activity = activity
        self._on_progress = on_progress
        self._last_progress = ""

    async def poll(self, *, has_tasks: bool) -> float:
        """Record the host's state, and return the seconds until the next poll."""
        activity = self._activity
        woken_at, report = activity.record.woken_at, None
        with trio.move_on_after(_ANSWER_SECONDS) as timeout, suppress(OSError, UserError):
            report = await self._host.ask_activity()
        if activity.record.woken_at != woken_at:
            return POLL_SECONDS  # The answer may predate the wake-up that was just sent.
        if report is None:
            # A host that is only slow keeps its state. If it stays frozen, its turn is hung.
            if not timeout.cancelled_caught:
                activity.update(evolve(activity.record.in_state(None, now()), polled=None))
            return POLL_SECONDS if has_tasks or timeout.cancelled_caught else IDLE_POLL_SECONDS
        if report.is_in_a_turn:
            activity.note_a_wait()  # If one has ended, the user did not begin this turn.
        has_moved = report.progress != self._last_progress if self._last_progress else None
        record = _after(activity.record, report, has_moved)
        if report.progress and (has_moved is not False or record.state != activity.record.state):
            activity.progress.is_in_only(report.tool, report.argument)
            activity.progress.moved()
        if has_moved or (has_moved is None and (report.progress or report.is_in_a_turn)):
            self._on_progress()
        self._last_progress = report.progress
        is_busy = report.is_in_a_turn or has_tasks or record.failure is not None
        activity.update(evolve(record, polled=is_busy and report.is_sure))
        return POLL_SECONDS if is_busy or record.woken_at else IDLE_POLL_SECONDS


def _after(record: ActivityRecord, report: HostReport, has_moved: bool | None) -> ActivityRecord:
    """Turn a report into the event that hooks would have given. `has_moved` is None if unknown."""
    was_in_a_turn = record.state in ("working", "blocked")
    had_a_turn = was_in_a_turn or bool(record.woken_at)
    if report.is_in_a_turn:
        if not had_a_turn:  # After a failure, this is probably the host's own retry.
            record = record.turn_began(now(), by_user=record.failure is None)
        elif report.tool or (was_in_a_turn and has_moved and now() - record.since > MINUTE):
            record = record.model_answered(now())
        if report.is_sure or has_moved:
            record = record.note_activity(now())
        return record.in_state(report.state, now())
    if report.state == "failed":
        failure = report.failure or Failure("unknown", "error")
        if was_in_a_turn or (had_a_turn if has_moved is None else has_moved):
            return record.turn_failed(now(), failure)
        if record.failure and record.failure != failure:  # The host has put off its own retry.
            return record.failure_changed(now(), failure)
        return record
    if had_a_turn or record.failure:
        return record.turn_ended(
            now(), last_words="", has_background_job=False, has_pending_wake_up=False
        )
    return record.in_state("idle", now())
