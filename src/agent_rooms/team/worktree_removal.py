"""Decides which worktrees and branches go with retired agents, and removes them.

Only what `start` created is removed, and only if no remaining agent uses it. The agents of one
command are judged together, so that two branches cannot each count as the other's copy.
"""

import os
import shlex
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from attrs import evolve, frozen

from agent_rooms.clock import now
from agent_rooms.common import git, times
from agent_rooms.common.git import Repository
from agent_rooms.messages.quoting import count
from agent_rooms.session import agent_records
from agent_rooms.store.base import Base, make_folder
from agent_rooms.team import started, unmerged, worktree_contents, worktrees
from agent_rooms.team.worktree_contents import Listed

_FILES_NAMED = 5


@frozen(kw_only=True)
class Place:
    """A linked worktree that an agent works in, or that `start` made for it."""

    name: str
    repository: Repository
    folder: str
    # None if git no longer knows it.
    listed: Listed | None
    is_made: bool
    # The remaining agents that use it.
    users: tuple[str, ...]
    # The branch to delete, and a sentence if the branch that `start` made has to stay.
    branch: str = ""
    note: str = ""

    @property
    def is_removed(self) -> bool:
        return self.is_made and self.listed is not None and not self.users


def places_of(base: Base, names: Collection[str]) -> list[Place]:
    """Find the places of the agents that are being retired, each only once."""
    folders: dict[str, tuple[str, Repository, bool]] = {}
    for name in names:
        if (found := unmerged.worktree_of(base, name)) and found.worktree != found.common:
            folders.setdefault(found.worktree, (name, found, False))
        if (record := started.read(base, name)) and (found := _made_in(record)):
            folders[os.path.realpath(record.made_worktree)] = name, found, True
    others, places = _folders_of_others(base, names), []
    for folder, (name, found, is_made) in folders.items():
        linked = worktree_contents.listed(found)[1:]
        listed = next((each for each in linked if each.folder == folder), None)
        users = tuple(sorted({other for other, used in others if _is_within(used, folder)}))
        places.append(
            Place(
                name=name,
                repository=found,
                folder=folder,
                listed=listed,
                is_made=is_made,
                users=users,
            )
        )
    return [_with_its_branch(base, place, places, names) for place in places]


def _made_in(record: started.Started) -> Repository | None:
    """Return the repository in which `start` made an agent's worktree, if it did."""
    if not record.made_worktree:
        return None
    there = git.repository(record.made_worktree)
    if there and there.common != there.worktree == os.path.realpath(record.made_worktree):
        return there
    found = git.repository(record.project)
    is_its_own = found and os.path.dirname(record.made_worktree) == worktrees.folder_for_all(found)
    return found if is_its_own else None


def _folders_of_others(base: Base, names: Collection[str]) -> set[tuple[str, str]]:
    agents = agent_records.read_all(base)
    used = {(a.name, folder) for a in agents for folder in (a.project, a.origin.folder)}
    used |= {(record.name, record.folder) for record in started.read_all(base)}
    return {(n, os.path.realpath(f)) for n, f in used if n not in names and os.path.isabs(f)}


def _is_within(path: str, folder: str) -> bool:
    return Path(path).is_relative_to(folder)


def _with_its_branch(
    base: Base, place: Place, places: list[Place], names: Collection[str]
) -> Place:
    record, found = started.read(base, place.name), place.repository
    if not record or not place.is_made or place.users:
        return place
    if (branch := record.made_branch) not in worktrees.local_branches(found.common):
        return place
    going = {each.folder for each in places if each.is_removed}
    for each in worktree_contents.listed(found):
        if each.branch == branch and each.folder not in going:
            return evolve(place, note=f"The branch {branch} stays: {each.folder} is on it.")
    if unmerged.is_the_trunk(evolve(found, worktree=place.folder), branch):
        return evolve(place, note=f"The branch {branch} stays: it is the repository's main one.")
    for other in started.read_all(base):
        if other.name not in names and (other.project, other.made_branch) == (found.common, branch):
            return evolve(place, note=f"The branch {branch} stays: {other.name} uses it.")
    return evolve(place, branch=branch)


def objections(base: Base, places: list[Place], panes: Collection[int]) -> Iterator[str]:
    """Yield what would be lost or broken. `panes` are the pids of the agents' own windows."""
    for place in (place for place in places if not place.users):
        going = {p.branch for p in places if p.repository.common == place.repository.common}
        if place.listed:
            yield from _in_the_worktree(place, place.listed)
        yield from _unmerged(place, going - {""})
        if place.is_removed:
            yield from _in_the_way(base, place, panes)


def _in_the_worktree(place: Place, listed: Listed) -> Iterator[str]:
    name, folder = place.name, place.folder
    if files := worktree_contents.uncommitted(folder):
        shown = ", ".join([*files[:_FILES_NAMED], *(["…"] if files[_FILES_NAMED:] else [])])
        yield (
            f"{name} has {count(len(files), 'uncommitted file')} in {folder}: {shown}. "
            "Commit or delete that work."
        )
    if operation := worktree_contents.operation(place.repository, folder):
        yield f"{name} has a {operation} under way in {folder}. Finish or abort it."
    for submodule, n in worktree_contents.submodule_commits(place.repository, folder).items():
        yield (
            f"{name} has {count(n, 'commit')} in the submodule {submodule}, on a branch or in a "
            "stash, that only its worktree has. Push that work."
        )
    for other in worktree_contents.listed(place.repository) if place.is_removed else ():
        if other.folder != folder and _is_within(other.folder, folder):
            yield f"The worktree of {name} holds another, {other.folder}. Remove or move that one."
    if listed.is_locked and place.is_removed:
        unlock = shlex.join(["git", "-C", place.repository.common, "worktree", "unlock", folder])
        yield f"The worktree of {name} is locked. To unlock it, run `{unlock}`."


def _unmerged(place: Place, going: set[str]) -> Iterator[str]:
    main, tips = place.repository.common, {}
    if place.branch:
        tips[place.branch] = f"refs/heads/{place.branch}"
    if (listed := place.listed) and listed.commit:
        own = evolve(place.repository, worktree=place.folder)
        if not unmerged.is_the_trunk(own, listed.branch or None):
            tips[listed.branch] = listed.commit
    for branch, tip in tips.items():
        if not (n := unmerged.commits(main, tip, but=(going | {branch}) - {""})):
            continue
        where = f"the branch {branch}" if branch else f"a detached HEAD, {tip[:7]},"
        listing = ("for-each-ref", "--format=%(refname:lstrip=2)", f"--contains={tip}")
        remotes = git.run(main, *listing, "refs/remotes").split()
        remote = next((each for each in remotes if not each.endswith("/HEAD")), "")
        yield (
            f"{place.name} has {count(n, 'commit')} on {where} that no other local branch "
            f"contains{f' (only {remote} does, as last fetched)' if remote else ''}. Merge that "
            "work. If it was squashed, rebased or is not wanted, first run "
            f"`{_command_to_discard(place, branch)}`."
        )


def _command_to_discard(place: Place, branch: str) -> str:
    main = place.repository.common
    commands = [["git", "-C", main, "branch", "-D", branch]] if branch else []
    if place.listed and place.listed.branch == branch:
        target = git.run(main, "rev-parse", "--short", "HEAD").strip()
        leave = ["git", "-C", place.folder, "switch", "--detach", target]
        is_there = os.path.isdir(place.folder)
        commands.insert(0, leave if is_there else ["git", "-C", main, "worktree", "prune"])
    return " && ".join(map(shlex.join, commands))


def _in_the_way(base: Base, place: Place, panes: Collection[int]) -> Iterator[str]:
    where = f"the worktree of {place.name}, {place.folder}"
    if _is_within(os.path.realpath(base.path), place.folder):
        yield f"The rooms' own folder is inside {where}."
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if not (folder := process.cwd()) or not _is_within(folder, place.folder):
                continue
            if process.pid == os.getpid():
                yield f"You are in {where}. Change to another folder first."
                return
            is_ours = any(each.pid in panes for each in (process, *process.parents()))
            if process.terminal() and not is_ours:
                program = f"{process.name()} (pid {process.pid})"
                yield f"{program} runs in {where}. Close it, or change its folder."
                return


def remove(base: Base, place: Place) -> Iterator[str]:
    """Remove a place that has no objections, and yield what happened as it happens."""
    main = place.repository.common
    if place.users:
        _hand_over(base, place)
        yield f"Its worktree {place.folder} stays, for {', '.join(place.users)}."
    elif place.is_removed:
        yield from _archive_ignored_files(base, place)
        # git refuses a worktree that has submodules, however clean, unless it is forced.
        worktrees.change(main, "worktree", "remove", "--force", place.folder)
        with suppress(OSError):
            os.rmdir(worktrees.folder_for_all(place.repository))
        yield f"Removed the worktree {place.folder}."
    elif os.path.isdir(place.folder):
        yield f"{place.folder} stays, since it is not a worktree that start made for it."
    if place.note:
        yield place.note
    if place.branch:
        stashes = git.run(main, "log", "-g", "--ignore-missing", "--format=%gs", "refs/stash", "--")
        worktrees.change(main, "branch", "-D", "--", place.branch)
        yield f"Deleted the branch {place.branch}."
        prefixes = (f"WIP on {place.branch}:", f"On {place.branch}:")
        if any(line.startswith(prefixes) for line in stashes.split("\n")):
            yield "What was stashed on it is still in `git stash list`."


def _hand_over(base: Base, place: Place) -> None:
    """Let the worktree go with one of the agents that still use it."""
    ours = started.read(base, place.name)
    theirs = (started.read(base, name) for name in place.users)
    heir = next((record for record in theirs if record and not record.made_worktree), None)
    if place.is_made and ours and heir:
        made = evolve(heir, made_worktree=ours.made_worktree, made_branch=ours.made_branch)
        started.write(base, made)


def _archive_ignored_files(base: Base, place: Place) -> Iterator[str]:
    if not (paths := worktree_contents.not_in_git(place.folder)):
        return
    # No room's name has a dot.
    target = base.archive / f"{place.name}.worktree" / f"{times.moment(now()):%Y%m%dT%H%M%S.%fZ}"
    yield f"Its ignored files go to {target}."
    for path in paths:
        make_folder((target / path).parent)
        shutil.move(Path(place.folder, path), target / path)
