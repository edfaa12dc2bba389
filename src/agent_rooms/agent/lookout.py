"""One agent's part in keeping the person's inbox true, and in alerting them of it."""

import logging

import trio

from agent_rooms.alerts import review as alerts
from agent_rooms.alerts.later import Deadman
from agent_rooms.core.agents.activity import ActivityRecord
from agent_rooms.core.agents.badge import Badge
from agent_rooms.core.work import remedies
from agent_rooms.core.work.standings import Board
from agent_rooms.queries import index, needs
from agent_rooms.queries.backlog import rooms_of
from agent_rooms.store import person
from agent_rooms.store.base import Base

log = logging.getLogger(__name__)


class Lookout:
    """The tracker calls this each time that it reads the standings."""

    def __init__(self, base: Base) -> None:
        self._base = base
        self._deadman = Deadman(base)
        self._blocked_since_reviewed = 0

    def awaits_a_prompt(self, record: ActivityRecord) -> bool:
        """Say whether the agent is blocked, and has yet to be reviewed after being so for long."""
        return record.state == "blocked" and record.since != self._blocked_since_reviewed

    async def review(self, board: Board, record: ActivityRecord, *, has_tasks: bool) -> None:
        if record.state == "blocked" and board.facts.now - record.since >= 2 * remedies.PATIENCE:
            self._blocked_since_reviewed = record.since
        has_command = bool(alerts.command_of(self._base))
        if has_command and has_tasks:
            self._deadman.arm()
        else:
            self._deadman.disarm()
        if has_command:
            await trio.to_thread.run_sync(
                lambda: alerts.review(self._base, needs.about_agents(self._base, board))
            )

    def rest(self) -> None:
        """Stand down, since the agent has no part in any task."""
        self._deadman.disarm()

    def leave(self) -> None:
        """Have the inbox reviewed if the agent leaves tasks behind."""
        self._deadman.set_off()

    async def settle_questions(self, badge: Badge, until: int) -> None:
        """Take the agent's questions off the inbox, since the person has typed at its terminal."""

        def settle() -> None:
            for room in rooms_of(self._base, badge):
                for question in needs.questions(self._base, index.open_work(self._base, room)):
                    if question.is_from(badge.name) and question.at <= until:
                        person.dismiss(self._base, room, question.at)

        await trio.to_thread.run_sync(settle)
