"""What a linked worktree holds that would go with it: files, and its submodules' commits."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from agent_rooms.common import git
from agent_rooms.common.errors import UserError
from agent_rooms.common.git import Repository
from agent_rooms.tasks import worktree_state

_SUBMODULE_MODE = "160000"
_OPERATIONS = {"rebase-merge": "rebase", "rebase-apply": "rebase", "MERGE_HEAD": "merge"}
# More commits than this would not fit in a command line, and simply count as being nowhere else.
_MAX_COMPARED = 1000


@frozen(kw_only=True)
class Listed:
    """A linked worktree as git lists it. Its folder may have been deleted."""

    folder: str
    commit: str
    branch: str
    is_locked: bool


def listed(repository: Repository) -> list[Listed]:
    """List a repository's worktrees, with the main one first."""
    found = []
    for entry in git.run(repository.common, "worktree", "list", "--porcelain").split("\n\n"):
        facts = dict(line.partition(" ")[::2] for line in entry.split("\n"))
        if "worktree" in facts:
            commit = facts.get("HEAD", "")
            found.append(
                Listed(
                    folder=os.path.realpath(facts["worktree"]),
                    commit=commit if commit.strip("0") else "",
                    branch=facts.get("branch", "").removeprefix("refs/heads/"),
                    is_locked="locked" in facts,
                )
            )
    return found


def _index(folder: str) -> Iterator[tuple[str, str, str]]:
    """Yield the tag, mode and path of each tracked file."""
    for entry in git.run(folder, "ls-files", "-z", "-v", "--stage").split("\0")[:-1]:
        facts, _, path = entry.partition("\t")
        tag, mode, *_ = facts.split(" ")
        yield tag, mode, path


def _checkouts(folder: str) -> Iterator[str]:
    """Yield a worktree, unless it has gone, and its checked-out submodules at every depth."""
    if os.path.isdir(folder):
        yield folder
        for _, mode, path in _index(folder):
            if mode == _SUBMODULE_MODE and os.path.exists(f"{folder}/{path}/.git"):
                yield from _checkouts(f"{folder}/{path}")


def uncommitted(folder: str) -> list[str]:
    """List the changed and untracked files. A submodule is named only if none of its files is."""
    paths = {
        os.path.relpath(f"{checkout}/{path}", folder)
        for checkout in _checkouts(folder)
        for path in worktree_state.read(checkout).files
    }
    return sorted(paths - {str(parent) for path in paths for parent in Path(path).parents})


def not_in_git(folder: str) -> list[str]:
    """List what no commit could bring back, once nothing is uncommitted.

    That is the ignored files, and tracked ones whose changes git has been told to overlook.
    """
    paths: list[str] = []
    for checkout in _checkouts(folder):
        own = git.run(checkout, "ls-files", "-z", "--others", "--directory").split("\0")[:-1]
        tracked = list(_index(checkout))
        # git lists nothing of a repository that was made inside a tracked folder.
        folders = {str(parent) for _, _, path in tracked for parent in Path(path).parents} - {"."}
        own += (f"{each}/.git" for each in sorted(folders))
        for tag, mode, path in tracked:
            is_a_submodule = mode == _SUBMODULE_MODE
            # git does not look into the folder of a submodule that is not checked out.
            if not os.path.exists(f"{checkout}/{path}/.git") if is_a_submodule else tag != "H":
                own.append(path)
        paths += (os.path.normpath(f"{checkout}/{path}") for path in own)
    return [os.path.relpath(path, folder) for path in paths if _holds_something(path)]


def _holds_something(path: str) -> bool:
    is_a_folder = os.path.isdir(path) and not os.path.islink(path)
    return bool(os.listdir(path)) if is_a_folder else os.path.lexists(path)


def _own_git_folder(repository: Repository, folder: str) -> Path | None:
    for pointer in repository.config.parent.glob("worktrees/*/gitdir"):
        target = pointer.parent / os.fsdecode(pointer.read_bytes()).removesuffix("\n")
        if os.path.realpath(target.parent) == folder:
            return pointer.parent
    return None


def operation(repository: Repository, folder: str) -> str:
    """Name the rebase or merge that is under way, which may have stashed changes, or return ""."""
    own = _own_git_folder(repository, folder)
    return next((name for file, name in _OPERATIONS.items() if own and (own / file).exists()), "")


def submodule_commits(repository: Repository, folder: str) -> dict[str, int]:
    """Count, by submodule, the commits and stashes that exist only in this worktree's clone of it.

    Each worktree has clones of its own, so even a commit on one of their branches goes with it.
    """
    clones: dict[str, tuple[str, Path | None]] = {
        os.path.relpath(checkout, folder): (f"{checkout}/.git", None)
        for checkout in _checkouts(folder)
        if os.path.isdir(f"{checkout}/.git")
    }
    if own := _own_git_folder(repository, folder):
        for clone, folders, files in os.walk(own / "modules"):
            if "HEAD" in files and "objects" in folders:
                folders[:] = {"modules"}.intersection(folders)
                name = os.path.relpath(clone, own / "modules")
                clones[name] = clone, repository.config.parent / "modules" / name
    return {name: n for name, (ours, main) in clones.items() if (n := _only_in(ours, main))}


def _only_in(clone: str, main: Path | None) -> int:
    unpushed = _rev_list(clone, "--all", "--not", "--remotes")
    if main and 0 < len(unpushed) <= _MAX_COMPARED:
        with suppress(UserError):  # The main checkout's clone lacks one of them.
            return len(_rev_list(str(main), *unpushed, "--not", "--all"))
    return len(unpushed)


def _rev_list(clone: str, *arguments: str) -> list[str]:
    # The clone's own setting may name a checkout that has gone.
    return git.run(clone, "--git-dir=.", "--work-tree=.", "rev-list", *arguments).split()
