"""Ends an agent's running turn for `pause --now`, and restarts the agent after the resume.

A hook's response ends Claude Code's turn, and other hosts are interrupted if they support it. The
server then sends its own agent a notice in a paused room. The pause holds that like any mention, so
the resume delivers it once, even to a session that has been restarted.
"""

import logging

import trio
from attrs import frozen

from agent_rooms.brakes import pauses
from agent_rooms.clock import now
from agent_rooms.common.errors import UserError, explain
from agent_rooms.delivery.read_state import ReadState
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.rooms import clearing
from agent_rooms.session.activity_recorder import ActivityRecorder
from agent_rooms.session.host import Host
from agent_rooms.supervisor import stall_words

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 5


@frozen
class _Notice:
    # The room that holds it, or None if it was sent to the agent directly.
    room: str | None
    # The pause that holds it, and that pause's `resumed` time, which the next resume changes.
    pause: str
    resumed: int


class Halt:
    def __init__(
        self, hub: HubClient, read_state: ReadState, activity: ActivityRecorder, host: Host
    ) -> None:
        self._hub = hub
        self._read_state = read_state
        self._activity = activity
        self._host = host
        # Earlier pauses do not apply, because a turn was requested after them.
        self._exempt_until = now()
        # When the last turn began, and when the user last typed a prompt.
        self._began_at = self._prompted_at = 0
        # The time of the newest pause that `interrupt_if_asked` has handled.
        self._handled_at = 0
        self._notice: _Notice | None = None

    def prompted(self, time: int) -> None:
        self._prompted_at = max(self._prompted_at, time)
        self._exempt_until = max(self._exempt_until, time)

    def turn_begins(self) -> None:
        """Exempt a turn whose wake-up was sent after the pause, and so came from another room."""
        # This may be the middle of a turn, but no hook says that Esc has ended one.
        self._began_at = now()
        record = self._activity.record
        if record.state == "idle" and record.woken_at > record.since:
            self._exempt_until = max(self._exempt_until, record.woken_at)

    def _room_to_stop_for(self, asked: dict[str, int], after: int) -> str | None:
        """Return the room of the newest pause that covers this agent and is later than `after`."""
        agent_record = self._read_state.record
        ours = [
            r
            for r in asked
            if asked[r] > after and (r in pauses.IN_ALL_ROOMS or agent_record.is_in(r))
        ]
        return max(ours, key=asked.__getitem__, default=None)

    async def ends_this_turn(self, *, is_subagent: bool) -> str:
        """Return why a hook should end the turn now, or "". If it should, record that it has."""
        asked = pauses.ending_turns(self._hub.base)
        paused = self._room_to_stop_for(asked, self._exempt_until)
        if pauses.BUDGET in asked and self._began_at > self._prompted_at:
            paused = pauses.BUDGET  # Only a turn that the user typed may go past the budget.
        if paused is None:
            return ""
        if not is_subagent:
            self._record_turn_end()
        # A subagent may have run in the background. Its idle parent must then start it again.
        await self._queue_notice(paused)
        return stall_words.BUDGET_SPENT if paused == pauses.BUDGET else stall_words.CUT_SHORT

    async def interrupt_if_asked(self) -> None:
        """Have the host end the running turn, if a new pause asks for it and the host can."""
        asked = pauses.ending_turns(self._hub.base)
        paused = self._room_to_stop_for(asked, max(self._exempt_until, self._handled_at))
        self._handled_at = max([self._handled_at, *asked.values()])
        if paused is None:
            return
        if await self.interrupt():
            self._record_turn_end()
            await self._queue_notice(paused)

    async def interrupt(self) -> bool:
        """Ask the host to end the running turn, and return True if it did."""
        with trio.move_on_after(_ANSWER_SECONDS):
            try:
                return await self._host.interrupt()
            except (OSError, UserError) as error:
                log.warning("cannot end the turn of %s: %s", self._read_state.you, explain(error))
        return False

    def _record_turn_end(self) -> None:
        record = self._activity.record
        self._activity.update(
            record.turn_ended(
                now(), last_words="", has_background_job=False, has_pending_wake_up=False
            )
        )

    async def resend_lost_notice(self) -> None:
        """Once the pause is over, tell the agent directly if it has left the notice's room."""
        notice, agent_record = self._notice, self._read_state.record
        if notice and not pauses.is_paused(self._hub.base, notice.pause):
            self._notice = None
            if notice.room and not agent_record.is_in(notice.room):
                await self._send_notice(None)

    async def _queue_notice(self, paused: str) -> None:
        """Send the notice that the resume will deliver, unless one is already waiting."""
        base = self._hub.base
        if self._notice and pauses.resumed(base, self._notice.pause) == self._notice.resumed:
            return
        rooms = self._read_state.record.rooms if paused in pauses.IN_ALL_ROOMS else [paused]
        # Set this before the await, because the hooks of parallel tool calls arrive together.
        self._notice = _Notice(next(iter(rooms), None), paused, pauses.resumed(base, paused))
        if not await self._send_notice(self._notice.room):
            self._notice = None

    async def _send_notice(self, room: str | None) -> bool:
        you = self._read_state.you
        text = stall_words.cut_short(you)
        return await clearing.send_notice(self._hub, you, text, "paused", room)
