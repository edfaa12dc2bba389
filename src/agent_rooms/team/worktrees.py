"""Gives an agent a git worktree and a branch, by default named after it."""

import itertools
import os
import shlex
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from attrs import frozen

from agent_rooms.common import git, programs
from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.git import Repository, repository
from agent_rooms.messages.quoting import count
from agent_rooms.store.base import names_in

# It lists the untracked files that a new worktree needs, such as `.env`, in gitignore syntax.
_INCLUDE = ".worktreeinclude"


@frozen(kw_only=True)
class Worktree:
    folder: str
    # The checkout that it is made from, and compared with.
    source: str
    # Empty if an existing worktree is on no branch.
    branch: str
    # The command that creates it. Empty if it already exists.
    command: tuple[str, ...] = ()
    # If that command creates the branch too: `HEAD`, or the remote branch that it starts from.
    starts_from: str = ""


def for_agent(folder: str, name: str, *, branch: str = "", last_branch: str = "") -> Worktree:
    """Find the agent's worktree, or else one that has its branch, or else plan one.

    `branch` is the user's choice, and `last_branch` the one that `start` once made for the agent.
    """
    if (found := repository(folder)) is None:
        raise UserError(f"--worktree needs a git repository, and {folder} is in none.")
    if branch:
        _check_branch(found, branch)
    source, path = found.worktree, f"{folder_for_all(found)}/{name}"
    if (there := repository(path)) and (there.worktree, there.common) == (path, found.common):
        current = git.run(path, "branch", "--show-current").strip()
        if branch not in ("", current):
            raise UserError(
                f"The worktree of {name} is on {current or 'no branch'}. Leave out --branch, or "
                f"first run: {shlex.join(['git', '-C', path, 'switch', branch])}"
            )
        main = found.common if source == path else source
        return Worktree(folder=path, source=main, branch=current)

    local = local_branches(source)
    if clash := _clash(branch, local):
        raise UserError(f"git cannot have both {branch} and {clash}. Choose another --branch.")
    usable = (each for each in _branch_names(name) if not _clash(each, local))
    branch = branch or (last_branch if last_branch in local else next(usable))
    listed = git.run(source, "worktree", "list", "--porcelain")
    # git still lists a worktree whose folder was deleted by hand.
    is_stale = f"worktree {path}\n" in listed
    for entry in listed.split("\n\n"):
        first, *facts = entry.split("\n")
        if f"branch refs/heads/{branch}" in facts:
            path, is_stale = first.removeprefix("worktree "), True
            if path == found.common:
                raise UserError(
                    f"The branch {branch} is checked out in {path} itself. "
                    "Choose another with --branch."
                )
            if os.path.isdir(path):
                main = found.common if source == path else source
                return Worktree(folder=path, source=main, branch=branch)
    start = "" if branch in local else _on_a_remote(source, branch) or "HEAD"
    target = ("-b", branch, path, start) if start else (path, branch)
    command = ("git", "-C", source, "worktree", "add", *(["--force"] if is_stale else []), *target)
    return Worktree(folder=path, source=source, branch=branch, command=command, starts_from=start)


def folder_for_all(found: Repository) -> str:
    """A submodule's repository is inside `.git`, so its worktrees go beside the outer project."""
    outer, inside, rest = found.common.partition("/.git/")
    parts = [part for part in rest.split("/") if part != "modules"] if inside else []
    return ".".join([outer, *parts, "worktrees"])


def _check_branch(found: Repository, branch: str) -> None:
    try:
        # This also expands a name such as `@{-1}`, which would be no branch of its own.
        is_valid = git.run(found.worktree, "check-ref-format", "--branch", branch).strip() == branch
    except UserError:
        is_valid = False
    if not is_valid:
        raise UserError(f"git does not accept {branch!r} as the name of a branch.")


def _branch_names(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}-{number}" for number in itertools.count(2))


def _clash(branch: str, others: Collection[str]) -> str:
    """Return a branch that rules this one out, as `fix/login` does `fix`, or else ""."""
    return next((o for o in others if o.startswith(f"{branch}/") or branch.startswith(f"{o}/")), "")


def local_branches(folder: str) -> list[str]:
    return _refs(folder, "refs/heads")


def _refs(folder: str, under: str) -> list[str]:
    return git.run(folder, "for-each-ref", "--format=%(refname:lstrip=2)", under).splitlines()


def _on_a_remote(folder: str, branch: str) -> str:
    found = [ref for ref in _refs(folder, "refs/remotes") if ref.partition("/")[2] == branch]
    return min(found, key=lambda ref: not ref.startswith("origin/"), default="")


def create(worktree: Worktree) -> None:
    if worktree.command:
        # git would make the branch first, and leave it behind.
        if names_in(worktree.folder) or os.path.isfile(worktree.folder):
            raise UserError(f"{worktree.folder} is in the way of its worktree. Move it elsewhere.")
        change(*worktree.command[2:], failure="git could not give it a worktree")


def fill(worktree: Worktree) -> list[str]:
    """Give a new worktree its submodules and included files. Return sentences for the user."""
    if not worktree.command:
        return []
    said, copied = [], 0
    if os.path.exists(f"{worktree.folder}/.gitmodules"):
        try:
            change(*_submodules_command(worktree)[2:], failure="Its submodules are not all there")
        except UserError as error:
            said.append(f"{error} To try again, run: {shlex.join(_submodules_command(worktree))}")
    try:
        included = _included(worktree)
    except UserError as error:
        return [*said, f"The files of {_INCLUDE} were not copied: {error}"]
    for name in included:
        source, target = Path(worktree.source, name), Path(worktree.folder, name)
        # The branch may track a file there, or a link that leads out of the worktree.
        if os.path.lexists(target) or not target.resolve().is_relative_to(
            os.path.realpath(worktree.folder)
        ):
            continue
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if name.endswith("/"):  # git does not look inside another repository.
                shutil.copytree(source, target, symlinks=True)
            else:
                shutil.copy2(source, target, follow_symlinks=False)
            copied += 1
        except OSError as error:
            said.append(f"{name} was not copied: {explain(error).rstrip('.')}.")
    return [f"Copied {count(copied, 'file')} from {_INCLUDE}.", *said] if copied else said


def shell_lines(worktree: Worktree) -> list[str]:
    """Return the commands that do what `create` and `fill` would."""
    if not worktree.command:
        return []
    commands = [worktree.command]
    if os.path.exists(f"{worktree.source}/.gitmodules"):
        commands.append(_submodules_command(worktree))
    for name in _included(worktree):
        source, target = Path(worktree.source, name), Path(worktree.folder, name)
        commands += [("mkdir", "-p", str(target.parent)), ("cp", "-npPR", str(source), str(target))]
    return list(map(shlex.join, dict.fromkeys(commands)))


def _submodules_command(worktree: Worktree) -> tuple[str, ...]:
    return ("git", "-C", worktree.folder, "submodule", "update", "--init", "--recursive")


def _included(worktree: Worktree) -> list[str]:
    if not os.path.isfile(patterns := f"{worktree.source}/{_INCLUDE}"):
        return []
    listing = ("ls-files", "-z", "--others", "--ignored", f"--exclude-from={patterns}")
    return git.run(worktree.source, *listing).split("\0")[:-1]


def describe(worktree: Worktree) -> str:
    """Say which branch a worktree is on, and how far that is behind the source and its remote."""
    branch, source = worktree.branch, worktree.source
    ours = git.run(source, "branch", "--show-current").strip() or "HEAD"
    if worktree.starts_from == "HEAD":
        return f"Made the branch {branch} from {ours}."
    if not branch:
        return "Reused its worktree, which is on no branch."
    others = {ours: "HEAD"}
    if remote := _on_a_remote(source, branch):
        others[remote] = f"refs/remotes/{remote}"
    gaps = {
        name: int(
            git.run(
                source, "rev-list", "--count", "--ignore-missing", f"refs/heads/{branch}..{ref}"
            )
        )
        for name, ref in others.items()
    }
    behind = " and ".join(f"{count(n, 'commit')} behind {name}" for name, n in gaps.items() if n)
    which = f"Reused the branch {branch}"
    if worktree.starts_from:
        which = f"Made the branch {branch} from {worktree.starts_from}"
    return f"{which}. It is {behind or f'not behind {ours}'}."


def change(folder: str, *arguments: str, failure: str = "") -> None:
    """Run a git command that writes. It has no timeout, since it may check out or clone a lot."""
    programs.run(
        *("git", "-c", "core.fsmonitor=false", "-C", folder, *arguments),
        failure=failure or f"git {arguments[0]} failed in {folder}",
        timeout=None,
    )
