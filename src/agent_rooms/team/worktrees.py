"""Gives an agent a git worktree and a branch named after it. Worktrees are never removed."""

import os

from attrs import frozen

from agent_rooms.common import programs
from agent_rooms.common.errors import UserError
from agent_rooms.common.git import repository


@frozen
class Worktree:
    folder: str
    # The command that creates it. Empty if it already exists.
    command: tuple[str, ...] = ()


def for_agent(folder: str, name: str) -> Worktree:
    """Find the agent's worktree, or else one that has the branch `name`, or else plan one."""
    if (found := repository(folder)) is None:
        raise UserError(f"--worktree needs a git repository, and {folder} is in none.")
    git, force = ("git", "-C", found.worktree), list[str]()
    path = f"{found.common}.worktrees/{name}"
    if (there := repository(path)) and (there.worktree, there.common) == (path, found.common):
        return Worktree(path)  # The agent may have switched to another branch there.
    listed = _run(*git, "worktree", "list", "--porcelain")
    if f"worktree {path}\n" in listed:
        force = ["--force"]  # Its folder was deleted by hand, and git still lists it.
    for entry in listed.split("\n\n"):
        first, *facts = entry.split("\n")
        if f"branch refs/heads/{name}" in facts:
            path = first.removeprefix("worktree ")
            if path == found.common:
                raise UserError(
                    f"The branch {name} is checked out in {path} itself. Choose another name."
                )
            if os.path.isdir(path):
                return Worktree(path)
            force = ["--force"]
    has_branch = _run(*git, "branch", "--list", name)
    target = (path, name) if has_branch else ("-b", name, path)
    return Worktree(path, (*git, "worktree", "add", *force, *target))


def make(worktree: Worktree) -> None:
    if worktree.command:
        _run(*worktree.command)


def _run(*command: str) -> str:
    return programs.run(
        *command,
        failure="git could not give it a worktree",
        missing="--worktree needs git, which is not on PATH.",
        timeout=None,
        errors="surrogateescape",
    )
