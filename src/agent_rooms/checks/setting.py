"""`checks/<hash>.json`: the check that the user has set for a repository.

It is never read from the repository, a message or another machine, since an agent can write those.
"""

import os
import shlex
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from attrs import frozen

from agent_rooms.common import programs
from agent_rooms.common.errors import UserError
from agent_rooms.common.git import Repository
from agent_rooms.common.times import MINUTE
from agent_rooms.store.base import Base, read_value, to_json

DEFAULT_TIMEOUT = 30 * MINUTE


@frozen(kw_only=True)
class Check:
    command: str
    timeout: int = DEFAULT_TIMEOUT
    # The main repository's path and id. The id finds the check after the folder has been renamed.
    repository: str
    repository_id: int


def _path(base: Base, repository: str) -> Path:
    return base.checks / f"{sha256(os.fsencode(repository)).hexdigest()[:24]}.json"


def read(base: Base, repository: Repository) -> Check | None:
    """Raise `UserError` if its file is damaged, so that no work passes unchecked."""
    path = _path(base, repository.common)
    try:
        if check := read_value(Check, path):
            return check
    except UserError as damage:
        raise UserError(
            f"{path} is damaged ({damage}). The user must set the check again, with: "
            "agent-rooms check COMMAND"
        ) from None
    for other in base.checks.glob("*.json"):
        with suppress(UserError):
            check = read_value(Check, other)
            if check and repository.was_at(check.repository, check.repository_id):
                return check
    return None


def write(base: Base, repository: Repository, command: str, timeout: int) -> None:
    _refuse_what_cannot_run(command, repository.worktree)
    check = Check(
        command=command, timeout=timeout, repository=repository.common, repository_id=repository.id
    )
    base.replace(_path(base, repository.common), to_json(check))


def remove(base: Base, repository: Repository) -> bool:
    """Return False if there was none."""
    had_one = (path := _path(base, repository.common)).exists()
    base.delete(path)
    while under_an_old_name := read(base, repository):
        had_one = True
        if not (path := _path(base, under_an_old_name.repository)).exists():
            raise UserError(f"A file in {base.checks} has been renamed. Delete it yourself.")
        base.delete(path)
    return had_one


def _refuse_what_cannot_run(command: str, folder: str) -> None:
    """Check its syntax and its first program, without running it."""
    if not command.strip() or "\0" in command:
        raise UserError("Nothing was set. Give a command, such as: agent-rooms check make test")
    programs.run(
        "/bin/sh", "-n", "-c", command, failure="Nothing was set, since sh cannot parse it"
    )
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    program = ""
    with suppress(ValueError):
        program = next((word for word in words if "=" not in word), "")
    if program and not set(program) & set("$`~*?(){}<>;&|#"):
        try:
            test = 'test -x "$0"' if "/" in program else 'command -v -- "$0"'
            programs.run("/bin/sh", "-c", test, program, cwd=folder)
        except UserError:
            raise UserError(
                f"Nothing was set. {program} is not on PATH, or is not a program in {folder}."
            ) from None
