"""Finding the git repository that contains a folder, and using its config.

Every session and command needs this, so it reads git's files instead of running git.
"""

import os
import re
from pathlib import Path

from attrs import frozen

from agent_rooms.common import programs


@frozen
class Repository:
    worktree: str
    common: str  # The main repository's path, which is the same for all its worktrees.
    branch: str | None
    config: Path

    @property
    def id(self) -> int:
        """Return a number that stays the same when the repository's folder is renamed.

        It is the time at which `git init` wrote `description`. The inode is only a fallback,
        because a new repository often reuses the inode of one just deleted.
        """
        try:
            return (self.config.parent / "description").stat().st_mtime_ns // 1000
        except OSError:
            return self.config.parent.stat().st_ino

    def was_at(self, path: str, id: int) -> bool:
        """Return True if this repository was once at `path`. `id` is 0 if it is not known."""
        if path == self.common:
            return True
        there = repository(path)
        is_still_there = there is not None and there.common == path and id in (0, there.id)
        return id in (0, self.id) and not is_still_there

    def setting(self, key: str) -> str:
        """Return a value from the repository's own config, or "" if it is not set."""
        section = re.escape(key.partition(".")[0])
        if not re.search(rf"\[{section}\]", _read(self.config), re.IGNORECASE):
            return ""
        return self._configure("--default", "", "--get", key)

    def set(self, key: str, value: str) -> None:
        self._configure("--replace-all", "--", key, value)

    def forget(self, section: str) -> None:
        self._configure("--remove-section", section)

    def _configure(self, *arguments: str) -> str:
        command = ["git", "config", "--file", str(self.config), *arguments]
        return programs.run(
            *command,
            failure=f"git cannot use {self.config}",
            missing=f"git is needed for {self.config}, and is not on PATH.",
            cwd="/",
        ).strip()


def repository(folder: str) -> Repository | None:
    start = Path(os.path.realpath(folder))
    for top in (start, *start.parents):
        own = top / ".git"
        # In a worktree or a submodule, `.git` is a file that says where the real folder is.
        if (pointer := _read(own)).startswith("gitdir: "):
            own = top / pointer.removeprefix("gitdir: ")
        if head := _read(own / "HEAD"):
            shared = Path(os.path.realpath(own / _read(own / "commondir")))
            # A repository that keeps its refs in a reftable has the placeholder `.invalid` here.
            branch = re.fullmatch(r"ref: refs/heads/([^.].*)", head)
            main = shared.parent if shared.name == ".git" else shared
            return Repository(str(top), str(main), branch[1] if branch else None, shared / "config")
    return None


def run(folder: str, *arguments: str) -> str:
    """Run a git command that only reads, beside an agent that is working there.

    An optional lock would make the agent's own git fail, and `core.fsmonitor` names a program.
    """
    command = ("git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", folder, *arguments)
    failure = f"git {arguments[0]} failed in {folder}"
    return programs.run(*command, failure=failure, timeout=20, errors="surrogateescape")


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
