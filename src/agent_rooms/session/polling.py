"""Follows the turns of a host that has no hooks, by polling it."""

import logging
from contextlib import suppress

import trio
from attrs import evolve

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.session.activity_recorder import ActivityRecorder
from agent_rooms.session.agent_state import ActivityRecord
from agent_rooms.session.host import Host

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 5


async def poll(host: Host, activity: ActivityRecorder, *, keeps_polling: bool) -> bool:
    """Record the host's state, and return True if a turn may be in progress.

    `keeps_polling` means that the caller will poll again even if the session is idle.
    """
    woken_at, state = activity.record.woken_at, None
    with trio.move_on_after(_ANSWER_SECONDS) as timeout, suppress(OSError, UserError):
        state = report.state if (report := await host.ask_activity()) else None
    if activity.record.woken_at != woken_at:
        return True  # The answer may predate the wake-up that was just sent.
    is_in_a_turn = state in ("working", "blocked")
    polled = None if state is None else is_in_a_turn or keeps_polling
    activity.update(evolve(_after(activity.record, state), polled=polled))
    return is_in_a_turn or timeout.cancelled_caught  # A host that is only slow is asked again.


def _after(record: ActivityRecord, state: str | None) -> ActivityRecord:
    """Turn a state into the event that hooks would have reported."""
    had_a_turn = bool(record.woken_at) or record.state in ("working", "blocked")
    if state in ("working", "blocked"):
        if not had_a_turn:
            record = record.turn_began(now(), by_user=True)
        return record.note_activity(now()).in_state(state, now())
    if state == "failed":
        return record.turn_failed(now(), "error") if had_a_turn else record
    if state == "idle" and had_a_turn:
        return record.turn_ended(
            now(), last_words="", has_background_job=False, has_pending_wake_up=False
        )
    return record.in_state(state, now())
