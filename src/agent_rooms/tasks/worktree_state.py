"""Reads the state of the worktree in which an agent works."""

import os
from contextlib import suppress
from hashlib import sha256

from agent_rooms.common import git
from agent_rooms.common.git import Repository
from agent_rooms.session import agent_records
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store.base import Base
from agent_rooms.tasks.work_facts import GitState

# How many fields come before the path in each kind of entry of `git status --porcelain=v2`.
_FIELDS_BEFORE_THE_PATH = {"1": 8, "u": 10, "?": 1}


def worktree_of(agent: AgentRecord) -> Repository | None:
    """Ignore a shell that has wandered into a submodule, or out of the repository."""
    folders = (folder for folder in (agent.project, agent.origin.folder) if os.path.isabs(folder))
    found = list(filter(None, map(git.repository, folders)))
    return next((each for each in found if each.common == found[-1].common), None)


def is_shared(base: Base, name: str, worktree: Repository) -> bool:
    others = (worktree_of(each) for each in agent_records.read_live(base) if each.name != name)
    return any(other and other.worktree == worktree.worktree for other in others)


def read(folder: str) -> GitState:
    """Raise `UserError` if git fails."""
    options = "--porcelain=v2", "--branch", "-z", "--untracked-files=all", "--no-renames"
    listed = git.run(folder, "status", *options, "--no-ahead-behind", "--ignore-submodules=none")
    headers, files, untracked = {}, {}, set[str]()
    for entry in filter(None, listed.split("\0")):
        if entry.startswith("# "):
            key, _, value = entry[2:].partition(" ")
            headers[key] = None if value in ("(initial)", "(detached)") else value
        else:
            path = entry.split(" ", _FIELDS_BEFORE_THE_PATH.get(entry[0], 1))[-1]
            files[path] = _stamp(os.path.join(folder, path))
            untracked.update([path] if entry[0] == "?" else [])
    return GitState(headers.get("branch.head"), headers.get("branch.oid"), files, untracked)


def contains(folder: str, commit: str) -> bool:
    """Return True if a worktree's HEAD is this commit, or descends from it."""
    return not git.run(folder, "rev-list", "-1", "--end-of-options", f"HEAD..{commit}")


def has_rewritten(folder: str, commit: str) -> bool:
    """Return True if HEAD has an amended or rebased copy of a commit. Both keep its author date."""
    dates = "rev-list", "--format=%at"
    written = git.run(folder, *dates, "-1", "--end-of-options", commit).split()[-1]
    return written in git.run(folder, *dates, "--end-of-options", f"{commit}..HEAD").split()


def left_behind(agent: AgentRecord, worktree: Repository) -> str:
    """Return the agent's own linked worktree, if that has commits which `worktree` lacks."""
    own = git.repository(agent.origin.folder) if os.path.isabs(agent.origin.folder) else None
    if (
        own
        and own.common == worktree.common
        and own.worktree not in (own.common, worktree.worktree)
    ):
        commit = read(own.worktree).commit
        return own.worktree if commit and not contains(worktree.worktree, commit) else ""
    return ""


def digest(state: GitState) -> str:
    return sha256(ascii([state.commit, sorted(state.files.items())]).encode()).hexdigest()[:32]


def _stamp(path: str) -> str:
    if os.path.exists(f"{path}/.git") and not os.path.islink(path):  # A submodule.
        return digest(read(path))
    with suppress(OSError):
        status = os.lstat(path)
        return f"{status.st_size} {status.st_mtime_ns} {status.st_mode}"
    return "deleted"
