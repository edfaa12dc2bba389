"""The `check` command sets what must pass before an agent's `done` counts."""

import re
import shlex
from collections.abc import Sequence
from itertools import takewhile

import click

from agent_rooms import settings
from agent_rooms.checks import setting
from agent_rooms.cli import common
from agent_rooms.common import git, times
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import escape_controls

_WARNING = (
    "Any agent in this repository can now run code as you, outside its sandbox, by changing what "
    "this command runs."
)


# Everything after the command's first word belongs to the command, as in `check pytest -x`.
@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="[COMMAND]", nargs=-1)
@click.option("--timeout", type=common.SPAN, help="A longer run fails. By default 30m.")
@click.option("--remove", is_flag=True, help="Remove the check.")
def check(words: tuple[str, ...], timeout: int | None, remove: bool) -> None:
    """An agent's task is done only once COMMAND passes in its worktree. With no COMMAND, show it.

    Quote a COMMAND that has shell syntax, such as &&, or that ends with a --timeout of its own.
    """
    base, folder = common.open_base(), settings.project_folder({})
    words, timeout = _with_a_trailing_timeout(words, timeout)
    if remove and (words or timeout is not None):
        raise click.UsageError("Give COMMAND or --remove, and not both.")
    if timeout is not None and timeout < times.SECOND:
        raise click.UsageError("--timeout must be at least 1s.")
    if (repository := git.repository(folder)) is None:
        raise UserError(f"A check belongs to a git repository, and {folder} is in none.")
    if (words or remove or timeout) and common.sender_kind(0) != "human":
        raise UserError("A check runs as you, so only you can change it, at a terminal.")
    if remove:
        had_one = setting.remove(base, repository)
        common.write("Removed the check." if had_one else "This repository has no check.")
        return
    if words:
        command = words[0] if len(words) == 1 else _joined(words)
        setting.write(base, repository, command, timeout or setting.DEFAULT_TIMEOUT)
    elif timeout:
        if (current := setting.read(base, repository)) is None:
            raise UserError("This repository has no check. Give a COMMAND with --timeout.")
        setting.write(base, repository, current.command, timeout)
    if (found := setting.read(base, repository)) is None:
        common.write("This repository has no check. Set one with: agent-rooms check COMMAND")
        return
    limit = times.exact_span(found.timeout)
    common.write(f"The check of {escape_controls(repository.common)}, with a timeout of {limit}:")
    common.write(f"  {escape_controls(found.command)}")
    if words:
        common.write(_WARNING)


def _with_a_trailing_timeout(
    words: tuple[str, ...], timeout: int | None
) -> tuple[tuple[str, ...], int | None]:
    """Read `check make test --timeout 5m`. A command that has that flag itself must be quoted."""
    match words:
        case (_, *_, "--timeout", typed) if timeout is None:
            return words[:-2], common.span(typed)
        case (_, *_, flag) if timeout is None and flag.startswith("--timeout="):
            return words[:-1], common.span(flag.partition("=")[2])
    return words, timeout


def _joined(words: Sequence[str]) -> str:
    """Quote only the value of a leading `NAME=value`, or the shell would take it for a program."""
    variables = list(takewhile(re.compile(r"[A-Za-z_]\w*=", re.ASCII).match, words))
    pairs = (word.partition("=") for word in variables)
    assignments = [f"{name}={shlex.quote(value)}" for name, _, value in pairs]
    return " ".join([*assignments, *map(shlex.quote, words[len(variables) :])])
