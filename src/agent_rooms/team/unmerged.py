"""Counts the work that exists only in an agent's worktree or on its branch.

This runs git, so only the commands `who`, `down` and `retire` use it.
"""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from attrs import frozen

from agent_rooms.common import git
from agent_rooms.common.errors import UserError
from agent_rooms.common.git import Repository
from agent_rooms.session import agent_records
from agent_rooms.store.base import Base
from agent_rooms.tasks import worktree_state

_AT_ONCE = 8


@frozen
class Work:
    folder: str
    unmerged: int
    uncommitted: int


def of_agents(base: Base, names: Iterable[str]) -> dict[str, Work]:
    """Read each distinct worktree once. Leave out an agent whose work is not known."""
    worktrees = {name: found for name in names if (found := worktree_of(base, name))}
    distinct = set(worktrees.values())
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        read = dict(zip(distinct, pool.map(_read, distinct), strict=True))
    return {name: work for name, found in worktrees.items() if (work := read[found])}


def worktree_of(base: Base, name: str) -> Repository | None:
    """Return None if the agent's folder has gone, even if a repository lies above it."""
    agent = agent_records.read(base, name)
    with suppress(ValueError):  # The path is invalid.
        if agent and os.path.isdir(agent.origin.folder or agent.project):
            return worktree_state.worktree_of(agent)
    return None


def _read(found: Repository) -> Work | None:
    with suppress(UserError, OSError):
        state, unmerged = worktree_state.read(found.worktree), 0
        if state.commit and not is_the_trunk(found, state.branch):
            unmerged = commits(found.worktree, state.commit, but=filter(None, [state.branch]))
        return Work(found.worktree, unmerged, len(state.files))
    return None


def commits(folder: str, tip: str, *, but: Iterable[str]) -> int:
    """Count the commits of `tip` that no local branch contains, apart from those in `but`."""
    others = (*(f"--exclude={branch}" for branch in but), "--branches")
    return int(git.run(folder, "rev-list", "--count", tip, "--not", *others, "--"))


def is_the_trunk(found: Repository, branch: str | None) -> bool:
    """Return True for the branch that work is merged into, whose commits need no merging."""
    if branch is None or branch in ("main", "master"):
        return branch is not None
    with suppress(OSError):
        default = (found.config.parent / "refs/remotes/origin/HEAD").read_bytes()
        if os.fsdecode(default).strip() == f"ref: refs/remotes/origin/{branch}":
            return True
    if found.worktree != found.common:
        return False
    return git.run(found.worktree, "for-each-ref", "--count=2", "refs/heads").count("\n") == 1
