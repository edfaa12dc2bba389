"""Keeps one agent's activity file up to date, and detects two agents editing the same file."""

import logging
import os
from collections.abc import Callable
from typing import NoReturn

import trio
from attrs import evolve, frozen

from agent_rooms.clock import now
from agent_rooms.common.git import repository
from agent_rooms.common.times import MINUTE
from agent_rooms.session import activity, agent_records
from agent_rooms.session.agent_state import ActivityRecord
from agent_rooms.session.progress import ProgressRecorder
from agent_rooms.settings import hung_after_of
from agent_rooms.store.base import Base
from agent_rooms.supervisor import supervision

log = logging.getLogger(__name__)

EDIT_WINDOW = 10 * MINUTE
# Limited because each new edit rewrites the whole record.
_KEPT_EDITS = 200
_CHECK_SECONDS = 5
# A supervisor stays until the turn has ended, so there is little to check while one runs.
_SUPERVISED_CHECK_SECONDS = 25


@frozen
class Collision:
    """Another agent's recent edit of a file that this agent is about to edit."""

    agent: str
    path: str
    time: int
    # False if the other agent edited the same path in another worktree.
    same_file: bool


class ActivityRecorder:
    def __init__(
        self, base: Base, name: str, status_file: str, on_change: Callable[[ActivityRecord], None]
    ) -> None:
        """`on_change` is called with the old record after each `update`."""
        self._on_change = on_change
        self._base = base
        self._name = name
        # What the previous session with this name last recorded.
        self.previous = activity.read_last(base, name)
        self.record = self.previous.for_the_next_session(os.getpid(), status_file, now())
        self.progress = ProgressRecorder(base, name)
        self._is_written = True
        self._changed = trio.Event()
        # The subagent whose call opened the last permission prompt, or "" for the main agent.
        self.blocked_subagent = ""
        # When this agent was warned of each (other agent, their path, our path).
        self._told: dict[tuple[str, str, str], int] = {}
        self.write()

    def update(self, record: ActivityRecord) -> None:
        if record is not self.record and record != self.record:
            old, self.record = self.record, record
            if record.state not in ("working", "blocked"):
                self.progress.turn_ended()
            self.write()
            self._on_change(old)

    async def keep_reporting(self) -> NoReturn:
        """Repeat a write that has failed, and keep a supervisor running while it may have to alert.

        A turn needs one only once it is long, so that a short exchange starts no process.
        """
        while True:
            while not self._needs_checking():
                self._changed = trio.Event()
                await self._changed.wait()
            if self._is_all_written() and supervision.is_open(self._base):
                self._changed = trio.Event()
                with trio.move_on_after(_SUPERVISED_CHECK_SECONDS):
                    await self._changed.wait()
            await trio.sleep(_CHECK_SECONDS)
            self.check()

    def _needs_checking(self) -> bool:
        is_at_rest = self.record.state in (None, "idle") and not self.record.failure
        return not (is_at_rest and self._is_all_written())

    def _is_all_written(self) -> bool:
        return self._is_written and self.progress.is_written

    def check(self) -> None:
        if not self._is_all_written():
            self.write()
            self.progress.write()
        if supervision.is_open(self._base):
            return
        doing = activity.reported_activity(self.record)
        if doing and doing.state == "working":
            long_turn = min(MINUTE, hung_after_of(self._base.path))
            is_needed = doing.sure and abs(now() - doing.since) >= long_turn
        else:
            is_needed = doing is not None and doing.state == "blocked"
        if is_needed:
            supervision.want(self._base)

    def note_a_wait(self) -> None:
        self.update(activity.woken_by_a_wait(self._base, self._name, self.record))

    def set(self, state: str, *, only_if: str | None = None) -> None:
        if only_if in (None, self.record.state):
            self.update(self.record.note_activity(now()).in_state(state, now()))

    def has_a_blocked_subagent(self) -> bool:
        """Return True if the host status file shows that a subagent's prompt is still open."""
        doing = activity.reported_activity(self.record) if self.blocked_subagent else None
        return doing is not None and doing.state == "blocked" and doing.sure

    def watch_dialog(self, tool: str, argument: str) -> Callable[[], bool]:
        """Return a function that says whether the terminal shows a new prompt's dialog.

        The host does not cancel a prompt's hook when the user answers in the terminal.
        """
        call = self.progress.claim_call(tool, argument)

        def is_open() -> bool:
            doing = activity.reported_activity(self.record)
            shows_one = doing is not None and doing.state == "blocked" and doing.sure
            return shows_one and (call is None or self.progress.is_running(call))

        return is_open

    def about_to_edit(self, path: str) -> list[Collision]:
        """Return the collisions to warn of, and record the edit unless one of them blocks it."""
        collisions = self._collisions(path)
        if not any(collision.same_file for collision in collisions):
            self._record_edit(path)
        return collisions

    def _record_edit(self, path: str) -> None:
        """Record an edit and drop the old ones, unless this file was recorded in the last 10 s."""
        time, edits = now(), self.record.edits
        if time - edits.get(path, 0) > MINUTE // 6:
            recent = [
                (file, when)
                for file, when in edits.items()
                if time - when < EDIT_WINDOW and file != path
            ]
            self.update(evolve(self.record, edits=dict([*recent[-_KEPT_EDITS:], (path, time)])))

    def _collisions(self, path: str) -> list[Collision]:
        """Return the other live agents' recent edits of this file, each only the first time."""
        cutoff, found = now() - EDIT_WINDOW, []
        self._told = {edit: time for edit, time in self._told.items() if time > cutoff}
        for agent_record in agent_records.read_live(self._base):
            if (name := agent_record.name) != self._name:
                for theirs, time in activity.read(self._base, name, agent_record.pid).edits.items():
                    edit = name, theirs, path
                    if time > cutoff and edit not in self._told and _collides(path, theirs):
                        self._told[edit] = now()
                        found.append(Collision(name, theirs, time, theirs == path))
        return found

    def write(self) -> None:
        self._changed.set()
        try:
            activity.write(self._base, self._name, self.record)
            self._is_written = True
        except OSError as error:
            if self._is_written:
                log.warning("cannot record the activity of %s: %s", self._name, error)
            self._is_written = False


def _collides(ours: str, theirs: str) -> bool:
    """Return True for the same path, or the same file in two worktrees of a repository."""
    if ours == theirs or os.path.basename(ours) != os.path.basename(theirs):
        return ours == theirs
    here, there = repository(os.path.dirname(ours)), repository(os.path.dirname(theirs))
    if here is None or there is None or here.common != there.common:
        return False
    return os.path.relpath(ours, here.worktree) == os.path.relpath(theirs, there.worktree)
