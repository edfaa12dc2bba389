"""Recording what hooks say that the agent is doing, and noticing when two edit one file."""

import logging
import os

from attrs import evolve, frozen

from agent_rooms.core.times import MINUTE
from agent_rooms.git import repository
from agent_rooms.store import activity, badges
from agent_rooms.store.base import Base, now

log = logging.getLogger(__name__)

EDIT_WINDOW = 10 * MINUTE
# Enough for any hand-made change. The file is rewritten for each new one.
_KEPT_EDITS = 200


@frozen
class Collision:
    agent: str
    path: str
    time: int
    # If not, it is the same path in another worktree.
    same_file: bool


class ActivityRecorder:
    def __init__(self, base: Base, name: str, witness: str) -> None:
        self._base = base
        self._name = name
        self._record = activity.Record(pid=os.getpid(), witness=witness)
        # When this agent was told of each other agent's edit of a file.
        self._told: dict[tuple[str, str, str], int] = {}
        if witness:
            self._write()

    def set(self, state: str, *, only_if: str | None = None) -> None:
        if state != self._record.state and only_if in (None, self._record.state):
            self._record = evolve(self._record, state=state, since=now())
            self._write()

    def about_to_edit(self, path: str) -> list[Collision]:
        """Return the collisions to warn of, and record the edit unless one of them refuses it."""
        collisions = self._collisions(path)
        if not any(collision.same_file for collision in collisions):
            self._record_edit(path)
        return collisions

    def _record_edit(self, path: str) -> None:
        time, edits = now(), self._record.edits
        if time - edits.get(path, 0) > MINUTE // 6:
            recent = [(p, t) for p, t in edits.items() if time - t < EDIT_WINDOW and p != path]
            self._record = evolve(self._record, edits=dict([*recent[-_KEPT_EDITS:], (path, time)]))
            self._write()

    def _collisions(self, path: str) -> list[Collision]:
        """The other live agents' recent edits of this file, each only the first time."""
        cutoff, found = now() - EDIT_WINDOW, []
        self._told = {edit: time for edit, time in self._told.items() if time > cutoff}
        for badge in badges.read_live(self._base):
            if (name := badge.name) != self._name:
                for theirs, time in activity.read(self._base, name, badge.pid).edits.items():
                    edit = name, theirs, path
                    if time > cutoff and edit not in self._told and _alike(path, theirs):
                        self._told[edit] = now()
                        found.append(Collision(name, theirs, time, theirs == path))
        return found

    def _write(self) -> None:
        try:
            activity.write(self._base, self._name, self._record)
        except OSError as error:
            log.warning("cannot record the activity of %s: %s", self._name, error)


def _alike(ours: str, theirs: str) -> bool:
    if ours == theirs or os.path.basename(ours) != os.path.basename(theirs):
        return ours == theirs
    here, there = repository(os.path.dirname(ours)), repository(os.path.dirname(theirs))
    if here is None or there is None or here.common != there.common:
        return False
    return os.path.relpath(ours, here.worktree) == os.path.relpath(theirs, there.worktree)
