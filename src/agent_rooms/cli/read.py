"""The `history`, `search` and `export` commands. They read files, and need no hub."""

import re
import sys
from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import islice, takewhile

import click

from agent_rooms.cli import common, progress
from agent_rooms.common import times
from agent_rooms.common.convert import dump
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import lines, one_line
from agent_rooms.messages import history as stored
from agent_rooms.messages import quoting
from agent_rooms.messages.heading import heading_of
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import HUMAN, label, parse_room
from agent_rooms.store import archived as archive
from agent_rooms.store import damage
from agent_rooms.store.base import Base
from agent_rooms.supervisor import unread, user_state

_since_option = click.option(
    "--since", type=common.MOMENT, help="Start at this time, such as 2h, 14:30 or 2026-01-31."
)
_archived_option = click.option(
    "--archived", is_flag=True, help="Read the archive. An archived ROOM needs no such flag."
)


def _archived_rooms(base: Base, typed: str | None, has_flag: bool) -> list[str] | None:
    """Return the rooms whose archives to read, or None to read the active rooms."""
    if not typed:
        return archive.rooms(base) if has_flag else None
    room = parse_room(typed, HUMAN)
    if room in archive.rooms(base):
        return [room] if has_flag or room not in base.room_names() else None
    if has_flag:
        raise UserError(f"{label(room, HUMAN)} has no archived messages.")
    return None


def _newest_first(
    base: Base, room: str, before: int | None, since: int | None, *, archived: bool
) -> Iterator[Message]:
    if not archived:
        return _sent_since(stored.newest_first(base, room, before), since)
    messages = _sent_since(archive.newest_first(base, room), since)
    return (message for message in messages if not before or (message.seq or 0) < before)


def _sent_since(newest_first: Iterable[Message], since: int | None) -> Iterator[Message]:
    """Yield the messages sent at `since` or later.

    A room is ordered by `at`, not `time`. But `at` is never before `time`, so reading can stop at
    the first `at` before `since`.
    """
    recent = takewhile(lambda message: message.at >= (since or 0), newest_first)
    return (message for message in recent if message.time >= (since or 0))


def _at_least_one(context: click.Context, parameter: click.Parameter, n: int | None) -> int | None:
    if n == 0:
        raise click.BadParameter("it must be 1 or more.")
    return n


@click.command()
@click.argument("room", required=False, shell_complete=common.complete_room)
@click.option("-n", "--count", type=int, help="How many: 20, or all with --since or --unread.")
@click.option("--before", type=int, metavar="SEQ", help="Only messages before this one.")
@_since_option
@click.option("--unread", is_flag=True, help="What you have not read, which then counts as read.")
@_archived_option
@common.json_option
def history(
    room: str | None,
    count: int | None,
    before: int | None,
    since: int | None,
    unread: bool,
    archived: bool,
    as_json: bool,
) -> None:
    """With no ROOM, it covers every room."""
    base = common.open_base()
    if unread and archived:
        raise click.UsageError("--archived does not go with --unread.")
    archives = None if unread else _archived_rooms(base, room, archived)
    rooms = common.find_rooms(base, room) if archives is None else archives
    if count is not None and not 0 < count <= sys.maxsize:
        raise UserError(f"count must be from 1 to 10^18, not {one_line(str(count), 40)}.")
    if before is not None and (unread or not room):
        raise click.UsageError("--before needs a ROOM, and does not go with --unread.")
    if unread:
        messages = list(islice(_unread(base, rooms, since), count))
    else:
        count = count or (stored.DEFAULT_COUNT if since is None else None)
        each = (_newest_first(base, r, before, since, archived=archives is not None) for r in rooms)
        messages = list(islice(merge(*each, key=lambda m: m.time, reverse=True), count))[::-1]
    for message in messages:
        common.write_message(message, as_json=as_json, room=not room, flush=unread)
    # Don't move the user's read position past messages that --since skipped, or for an agent.
    if unread and since is None and not common.run_by_agent():
        for name, at in {message.room: message.at for message in messages}.items():
            user_state.mark_read(base, name, at)
    if unread and not messages and not as_json:
        print("Nothing is unread.", file=sys.stderr)


def _unread(base: Base, rooms: list[str], since: int | None) -> Iterator[Message]:
    each = (unread.messages(base, room, after=(since or 1) - 1) for room in rooms)
    return merge(*each, key=lambda message: message.time)


@click.command()
@click.argument("words", metavar="QUERY", nargs=-1, required=True)
@click.option("--room", shell_complete=common.complete_room, help="Only this room.")
@click.option("-n", "--count", type=common.COUNT, callback=_at_least_one, help="At most this many.")
@_since_option
@_archived_option
@common.json_option
def search(
    words: tuple[str, ...],
    room: str | None,
    count: int | None,
    since: int | None,
    archived: bool,
    as_json: bool,
) -> None:
    """A match contains every word of QUERY, ignoring case and accents."""
    base, query = common.open_base(), " ".join(words)
    if (archives := _archived_rooms(base, room, archived)) is not None:
        matches = stored.search_the_archive(base, archives, query, since or 0)
    else:
        progress.catch_up(base, rooms := common.find_rooms(base, room))
        matches = stored.search(base, rooms, query, since or 0)
    found = False
    for message in islice(matches, count):
        common.write_message(message, as_json=as_json, room=True)
        found = True
    if not found:
        has_more = archives is None and archive.rooms(base)
        raise UserError(
            f"No message matches.{' --archived searches the archive.' if has_more else ''}"
        )


@click.command()
@click.argument("room", shell_complete=common.complete_room)
@click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "md", "jsonl"], case_sensitive=False),
    default="markdown",
    show_default=True,
)
@_since_option
@_archived_option
@common.json_option
def export(room: str, form: str, since: int | None, archived: bool, as_json: bool) -> None:
    archives = _archived_rooms(base := common.open_base(), room, archived)
    room = archives[0] if archives else common.find_room(base, room)
    if since or archives:
        messages: Iterator[Message] = reversed(
            [*_newest_first(base, room, None, since, archived=bool(archives))]
        )
    else:
        messages = stored.oldest_first(base, room)
    if as_json or form == "jsonl":
        for message in messages:
            common.write_json(dump(message))
    else:
        common.write(f"# {_code_span(label(room))}")
        for message in messages:
            common.write(_as_markdown(message))
    if archives:
        skipped, remedy = list(archive.damaged(base, room)), "Repair it or delete it."
    else:
        skipped = [path for path, _ in damage.reported(base) if path.parent == base.rooms / room]
        remedy = "Run: agent-rooms doctor"
    if skipped:
        raise UserError(
            f"The export lacks {quoting.count(len(skipped), 'damaged message')}, such as "
            f"{skipped[0]}. {remedy}"
        )


def _backticks(text: str, least: int) -> str:
    """Return a run of at least `least` backticks that is longer than any run in `text`."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code_span(text: str) -> str:
    ticks = _backticks(text, 1)
    return f"`{text}`" if ticks == "`" else f"{ticks} {text} {ticks}"


def _as_markdown(message: Message) -> str:
    """Format a message as a Markdown section, with its text fenced so that it is not rendered."""
    facts = heading_of(message)
    notes = [_code_span(one_line(facts.sender, 40)), times.iso(message.time)]
    if facts.kind in ("human", "script"):
        notes.append(message.kind)
    if facts.by_subagent:
        notes.append("subagent")
    if facts.relation:
        # A branch's name can hold Markdown and HTML.
        work = _code_span(facts.work) if facts.work else ""
        notes.append(facts.relation.removesuffix(facts.work) + work)
    number = "" if message.seq is None else f"{message.seq} · "
    fence = _backticks(message.text, 3)
    heading = f"\n## {number}{' · '.join(notes)}\n"
    return "\n".join([heading, f"{fence}text", *lines(message.text), fence])
