"""Ending an agent's running turn for `pause --now`, and having it go on after the resume.

Claude Code's turn is ended by the answer to a hook. A host that can be told to end one is told so.
Either way, the server then leaves its own agent a notice in a paused room. The pause holds that
like any other mention, so the resume delivers it once, even to a session that has been restarted.
"""

import logging

import trio

from agent_rooms.agent.activity import ActivityRecorder
from agent_rooms.agent.host import Host
from agent_rooms.client import handover
from agent_rooms.client.hub_client import HubClient
from agent_rooms.core.attention.attention import Attention
from agent_rooms.core.errors import Refusal, explain
from agent_rooms.core.words import stall_words
from agent_rooms.store import pauses
from agent_rooms.store.base import now

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 5


class Halt:
    def __init__(
        self, hub: HubClient, attention: Attention, activity: ActivityRecorder, host: Host
    ) -> None:
        self._hub = hub
        self._attention = attention
        self._activity = activity
        self._host = host
        # A pause from before this time does not apply, since the person has started a turn since.
        self._exempt_until = now()
        # The last pause that the host was told of, and whether a notice awaits the resume.
        self._interrupted_for = 0
        self._has_left_a_notice = False

    def prompted(self) -> None:
        self._exempt_until = now()

    def _pause(self) -> tuple[int, str] | None:
        """Return the time and the room of the newest pause that should end this agent's turn."""
        asked, badge = pauses.ending_turns(self._hub.base), self._attention.badge
        ours = [(at, r) for r, at in asked.items() if r == pauses.EVERYWHERE or badge.is_in(r)]
        self._has_left_a_notice &= bool(ours)
        return max((each for each in ours if each[0] > self._exempt_until), default=None)

    async def ends_this_turn(self, *, of_a_subagent: bool) -> bool:
        """Say whether a hook should end the turn now, and if so record that it has ended."""
        if (pause := self._pause()) and not of_a_subagent:
            await self._cut_short(pause[1])
        return pause is not None

    async def interrupt_if_asked(self) -> None:
        """Have the host end the running turn, if a new pause asks for it and the host can."""
        if (pause := self._pause()) is None or pause[0] == self._interrupted_for:
            return
        self._interrupted_for, was_running = pause[0], False
        with trio.move_on_after(_ANSWER_SECONDS):
            try:
                was_running = await self._host.interrupt()
            except (OSError, Refusal) as error:
                log.warning("cannot end the turn of %s: %s", self._attention.you, explain(error))
        if was_running:
            await self._cut_short(pause[1])

    async def _cut_short(self, paused: str) -> None:
        record, you = self._activity.record, self._attention.you
        self._activity.update(
            record.turn_ended(now(), last_words="", has_background_job=False, wake_up_waits=False)
        )
        if not self._has_left_a_notice:
            rooms = self._attention.badge.rooms if paused == pauses.EVERYWHERE else [paused]
            room = next(iter(rooms), None)
            self._has_left_a_notice = await handover.send_notice(
                self._hub, you, stall_words.cut_short(you), "paused", room
            )
