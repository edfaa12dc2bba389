"""Option types, room arguments and output helpers that the commands share."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

import click

from agent_rooms.clock import now
from agent_rooms.common import frames, times
from agent_rooms.common.convert import Data, dump
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import shorten
from agent_rooms.hosts.declared import AGENT_VARIABLES
from agent_rooms.messages.message import Message, SenderKind
from agent_rooms.messages.names import HUMAN, fold, parse_room, seen_as
from agent_rooms.session import agent_records, roster
from agent_rooms.settings import base_folder
from agent_rooms.store.base import Base
from agent_rooms.store.log import log_to

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

json_option = click.option("--json", "as_json", is_flag=True, help="One JSON object per line.")


def span(typed: str) -> int:
    """Parse a length of time, such as `5m`, into microseconds. A plain number means seconds."""
    try:
        return times.parse_span(typed, bare=times.SECOND)
    except UserError as error:
        raise click.BadParameter(str(error)) from None


def when(typed: str) -> int:
    """Parse a local date or time, or an age such as `2h`, into microseconds since the epoch."""
    return times.parse_moment(typed, now(), None)


def count(typed: str) -> int:
    with suppress(ValueError):
        if 0 <= int(typed) <= 10**18:
            return int(typed)
    raise click.BadParameter(f"{shorten(str(typed), 70)} is not a whole number from 0 to 10^18.")


# `--help` shows these functions' names as the options' metavars.
SPAN, MOMENT, COUNT = map(click.types.FuncParamType, (span, when, count))


def open_base() -> Base:
    """Return the rooms folder, and direct this process's log there."""
    base = Base(base_folder(os.environ))
    log_to(base.log)
    return base


def run_by_agent() -> bool:
    return any(os.environ.get(name) for name in AGENT_VARIABLES)


def sender_kind(terminal: int) -> SenderKind:
    """Return "human" if file descriptor `terminal` is a TTY and no agent ran the command."""
    return "human" if os.isatty(terminal) and not run_by_agent() else "script"


def find_room(base: Base, typed: str) -> str:
    return roster.existing_room(base, parse_room(typed, HUMAN))


def find_rooms(base: Base, typed: str | None) -> list[str]:
    return [find_room(base, typed)] if typed else base.room_names()


def complete_room(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    base = Base(base_folder(os.environ))
    rooms = {seen_as(room, HUMAN) for room in base.room_names()}
    rooms.update(f"@{name}" for name in agent_records.known_names(base))
    return sorted(room for room in rooms if room.startswith(fold(typed)))


def complete_agent(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    names = agent_records.known_names(Base(base_folder(os.environ)))
    return sorted(name for name in names if name.startswith(fold(typed)))


def write(text: str, *, flush: bool = False) -> None:
    """Print a line. Exit quietly if the pipe is closed, as after `| head`."""
    try:
        print(text, flush=flush)
    except BrokenPipeError:
        os._exit(0)


def report(text: str) -> None:
    """Print a line, but ignore a closed pipe, so that the command can finish its work."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def json_line(data: Data) -> str:
    return frames.encode(data).decode().removesuffix("\n")


def write_json(data: Data, *, flush: bool = False) -> None:
    write(json_line(data), flush=flush)


@cache
def _console() -> "Console":
    from rich.console import Console

    return Console(soft_wrap=True, color_system=None if os.environ.get("NO_COLOR") else "auto")


def styled(text: "Text") -> str:
    """Render text with colours, if stdout supports them."""
    if _console().color_system is None:
        return text.plain
    with _console().capture() as capture:
        _console().print(text, end="")
    return capture.get()


def write_lines(lines: Iterable["Text"]) -> None:
    for line in lines:
        write(styled(line))


def write_message(message: Message, *, as_json: bool, room: bool, flush: bool = False) -> None:
    """Print a message. If `room` is set, its heading includes the room."""
    if as_json:
        write_json(dump(message), flush=flush)
    else:
        from agent_rooms import display

        write(styled(display.entry(message, room=room)), flush=flush)
