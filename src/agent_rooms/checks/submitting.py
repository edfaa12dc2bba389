"""Completes an agent's `done`: adds the git facts, and holds the result back for a check.

A result needs the check if the worktree differs from when its holder first got the task, or if the
last check of the task did not pass. So a review or an answer needs none. If the first state is not
known, the check runs.
"""

import logging
from collections.abc import Iterable
from contextlib import suppress

import trio
from attrs import evolve, field, frozen

from agent_rooms.checks import check_words, setting
from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.git import Repository
from agent_rooms.delivery.read_state import ReadState
from agent_rooms.messages.addressing import Address
from agent_rooms.messages.message import Draft
from agent_rooms.store.base import Base, read_value, to_json
from agent_rooms.tasks import worktree_state
from agent_rooms.tasks.task import CHECKING, ENDING_STEPS, Task
from agent_rooms.tasks.work_facts import GitState

log = logging.getLogger(__name__)

_KEPT_STARTS = 200
# How many of the names in `to` a held result remembers.
_KEPT_NAMES = 20


@frozen
class _Starts:
    """`checks/starts/<name>.json`: a digest of the worktree when each task came, by its key."""

    digests: dict[str, str] = field(factory=dict)


class Submitter:
    def __init__(self, base: Base, read_state: ReadState) -> None:
        self._base = base
        self._read_state = read_state
        self._path = base.checks / "starts" / f"{read_state.you}.json"
        # The tasks whose `done` has been refused for uncommitted files, or for its folder.
        self._refused: set[str] = set()
        self._refused_elsewhere: set[str] = set()

    async def note_starts(self, tasks: Iterable[Task]) -> None:
        """Record the worktree's state. Call this before the model is first shown these tasks."""
        keys = [task.key for task in tasks]
        if keys and self._base.checks.exists():
            try:
                await trio.to_thread.run_sync(self._note_starts, keys)
            except (UserError, OSError) as error:
                log.warning("cannot record where a task starts: %s", explain(error))

    def _note_starts(self, keys: list[str]) -> None:
        known, worktree = self._starts(), worktree_state.worktree_of(self._read_state.record)
        if worktree and not known.keys() >= set(keys) and setting.read(self._base, worktree):
            digest = worktree_state.digest(worktree_state.read(worktree.worktree))
            digests = known | {key: digest for key in keys if key not in known}
            content = to_json(_Starts(dict(list(digests.items())[-_KEPT_STARTS:])))
            self._base.replace(self._path, content, durable=False)

    def _starts(self) -> dict[str, str]:
        with suppress(UserError):
            return (read_value(_Starts, self._path) or _Starts()).digests
        return {}

    async def complete(self, draft: Draft, to: Address) -> tuple[Draft, Address]:
        """Return a step as it is to be stored, or raise `UserError` to refuse it."""
        if to.task is None or draft.step not in ENDING_STEPS:
            return draft, to
        if to.task.is_ended_for_all(draft.author, draft.step):
            return draft, to
        return await trio.to_thread.run_sync(self._complete, draft, to, to.task)

    def _complete(self, draft: Draft, to: Address, task: Task) -> tuple[Draft, Address]:
        if (worktree := worktree_state.worktree_of(self._read_state.record)) is None:
            return draft, to
        state = None
        try:
            state = worktree_state.read(worktree.worktree)
            draft = evolve(draft, extra=draft.extra | state.as_facts())
        except (UserError, OSError) as error:
            log.warning("a result has no git facts: %s", explain(error))
        if draft.step == "done":
            self._refuse_once_if_elsewhere(task, worktree)
        if draft.step != "done" or not self._needs_a_check(task, worktree, state):
            return draft, to
        if state and state.files and task.key not in self._refused and self._is_its_own(worktree):
            self._refused.add(task.key)
            raise UserError(check_words.commit_first(sorted(state.files)))
        chosen = list(to.mentions[:_KEPT_NAMES]) if draft.mentions else None
        return draft.as_step(CHECKING).with_extra(then_to=chosen), evolve(to, mentions=())

    def _refuse_once_if_elsewhere(self, task: Task, worktree: Repository) -> None:
        """The facts and the check would be about other files than the agent has worked on."""
        if task.key in self._refused_elsewhere:
            return
        own = ""
        with suppress(UserError, OSError):
            own = worktree_state.left_behind(self._read_state.record, worktree)
        if own:
            self._refused_elsewhere.add(task.key)
            raise UserError(check_words.is_elsewhere(own, worktree.worktree))

    def _needs_a_check(self, task: Task, worktree: Repository, state: GitState | None) -> bool:
        try:
            if setting.read(self._base, worktree) is None:
                return False
        except UserError as damage:
            raise UserError(f"Not sent: {damage}") from None
        is_unchanged = state and self._starts().get(task.key) == worktree_state.digest(state)
        return task.has_unchecked_work or not is_unchanged

    def _is_its_own(self, worktree: Repository) -> bool:
        """The main checkout is the user's too, and its uncommitted files may be theirs."""
        is_linked = worktree.worktree != worktree.common
        return is_linked and not worktree_state.is_shared(
            self._base, self._read_state.you, worktree
        )
