"""The `send` command sends a message, and `tail` prints messages as they arrive."""

import os
import re
import select
import stat
import sys
import threading
from functools import partial
from itertools import islice
from typing import get_args

import click
import trio

from agent_rooms.cli import common, piped
from agent_rooms.cli.as_script import ScriptSend, cause_and_remedy
from agent_rooms.common.convert import dump
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import shorten
from agent_rooms.common.times import SECOND
from agent_rooms.hub.feed import Feed
from agent_rooms.hub.hub_client import HubClient, open_hub_client
from agent_rooms.hub.protocol import Subscription
from agent_rooms.messages import addressing, history, sending
from agent_rooms.messages.addressing import Address
from agent_rooms.messages.answers import ends_the_wait_for
from agent_rooms.messages.message import Draft, Message
from agent_rooms.messages.names import (
    HUMAN,
    SCRIPT,
    check_new_name,
    label,
    parse_name,
    parse_room,
    split_seqs,
)
from agent_rooms.messages.reports import SendReport
from agent_rooms.server import results
from agent_rooms.supervisor import user_state
from agent_rooms.tasks.task import Step

# The exit status when waiting for a message times out.
NO_ANSWER = 3

_OPTION = re.compile(r"--?[a-z][\w-]*(=\S*)?")


class _Unanswered(click.ClickException):
    exit_code = NO_ANSWER


def _typos(report: SendReport) -> str:
    room = label(report.message.room)
    typos = []
    if report.created_the_room:
        typos.append(f"{room} is a new room.{report.room_suggestion}")
    for outcome in (each for each in report.outcomes if each.is_likely_typo):
        name = outcome.name
        sentences = {
            "unknown": f"Nobody is called @{name}.{outcome.suggestion}",
            "missed": f"{name} is not mentioned: write @{name} as a word of its own, outside code.",
            "absent": f"{name} is not in {room}.",
        }
        typos.append(sentences[outcome.delivery])
    return " ".join(typos)


def _has_a_likely_typo(draft: Draft, to: Address) -> bool:
    """Return True if a misspelled room or name would lose a mention or a task."""
    is_an_open_task = draft.step == "new" and not to.mentions
    # A new room has no agent in it. A mention of the user reaches the inbox from any room.
    if to.similar and (is_an_open_task or set(to.mentions) - {HUMAN, SCRIPT}):
        return True
    for unknown in to.unclear:
        meant = [name for name in unknown.near if not _is_accidental_substring(name, unknown.name)]
        if meant and set(meant).isdisjoint(to.mentions):
            return True
    return False


def _is_accidental_substring(name: str, word: str) -> bool:
    """Return True if a longer word contains a name by chance, as `@callback` contains `all`."""
    is_inside = name in word and len(word) > len(name) + 1
    return is_inside and not re.search(rf"(^|[-_]){re.escape(name)}", word)


def _seq(typed: str) -> int:
    try:
        return int(typed.strip().removeprefix("#") or 0)
    except ValueError:
        raise click.BadParameter(
            f"it takes the number of one message, not {shorten(typed, 70)}."
        ) from None


# Unknown options are let through because text may start with a dash, as in "--- FAIL: TestLogin".
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("room", shell_complete=common.complete_room)
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@click.option("--as", "name", metavar="NAME", help="Sign it NAME, which no agent may hold.")
@click.option("--reply-to", type=_seq, metavar="SEQ", help="The message that this answers.")
@click.option(
    "--task",
    type=click.Choice(get_args(Step), case_sensitive=False),
    metavar="STEP",
    help="new opens a task; taken, done, dropped and assign go with --reply-to.",
)
@click.option(
    "--to", multiple=True, metavar="NAMES", help="Mention exactly these, whatever the text says."
)
@click.option(
    "--after", multiple=True, metavar="SEQS", help="Start the new task when all of those are done."
)
@click.option("--wait", type=common.SPAN, help="Wait this long for the answer, and print it.")
@click.option("--strict", is_flag=True, help="Send nothing if the room is new or a name is missed.")
@click.option("--force", is_flag=True, help="Send it even if a room or a name looks like a typo.")
@click.option(
    "--tail",
    "send_end",
    is_flag=True,
    help="If piped text is too long, send its end and the path of a copy of the whole.",
)
@common.json_option
def send(
    room: str,
    words: tuple[str, ...],
    name: str | None,
    reply_to: int | None,
    task: Step | None,
    to: tuple[str, ...],
    after: tuple[str, ...],
    wait: int | None,
    strict: bool,
    force: bool,
    send_end: bool,
    as_json: bool,
) -> None:
    """ROOM may be @name, for a direct message. A - at either end of TEXT reads stdin."""
    for word in (room, *words):
        if _OPTION.fullmatch(word) and "--" not in sys.argv:
            raise click.UsageError(f"No such option: {word}. To send it as text, put -- before it.")
    if strict and force:
        raise click.UsageError("Give --strict or --force, and not both.")

    async def deliver(draft: Draft) -> None:
        base = common.open_base()
        script = ScriptSend(base, draft, room, is_signed=bool(name))
        try:
            address = addressing.address(base, draft, force=force)
        except UserError as refusal:
            if script.would_the_user_succeed():
                raise UserError(f"{refusal} {cause_and_remedy()}") from None
            raise
        if strict and (typos := _typos(sending.forecast(base, draft))):
            raise UserError(f"Not sent. {typos}")
        if not force and _has_a_likely_typo(draft, address):
            typos = _typos(sending.forecast(base, draft))
            raise UserError(f"Not sent. {typos} To send it as it is, pass --force.")
        async with open_hub_client(base) as hub:
            report = await sending.send(hub, draft, address)
            # The result also lists likely typos, so a user who sees it needs no second warning.
            sees_the_result = not as_json and os.isatty(1) and os.isatty(2)
            if (typos := _typos(report)) and not sees_the_result:
                click.echo(f"agent-rooms: Sent. {typos}", err=True)
            if as_json:
                outcomes = [dump(outcome) for outcome in report.outcomes]
                common.write_json(dump(report.message) | {"outcomes": outcomes}, flush=True)
            else:
                common.write(results.sent(report), flush=True)
            if left := await trio.to_thread.run_sync(script.what_stays):
                click.echo(f"agent-rooms: {left}", err=True)
            if wait:
                answer = await _answer_to(hub, report.message, wait / SECOND)
                common.write_message(answer, as_json=as_json, room=False)

    with piped.compose(words, tail=send_end) as text:
        # When stdin carries the text, stderr shows whether the user is at a terminal.
        kind = common.sender_kind(2 if piped.reads_stdin(words, tail=send_end) else 0)
        sender = parse_name(name, allow=(kind, HUMAN)) if name else kind
        if sender == HUMAN and kind != "human":
            raise UserError(f'Not sent: the name "{HUMAN}" is reserved. {cause_and_remedy()}')
        check_new_name(sender)
        draft = Draft(
            sender=sender,
            kind=kind,
            room=parse_room(room, sender),
            text=text,
            reply_to=reply_to,
            mentions=to or None,
        ).as_step(task, map(_seq, split_seqs(" ".join(after))))
        trio.run(deliver, draft)


async def _answer_to(hub: HubClient, question: Message, seconds: float) -> Message:
    answers = []

    async def consider(message: Message) -> None:
        if ends_the_wait_for(question, message):
            answers.append(message)
            waiting.cancel()

    subscription = Subscription({question.room: question.at}, watching=question.kind == "human")
    with trio.move_on_after(seconds) as waiting:
        await Feed(hub, subscription).run(consider)
    if not answers:
        raise _Unanswered(f"No answer within {seconds:g} s. The message was sent.")
    return answers[0]


def _user_may_be_reading() -> bool:
    """Return True if stdout is a terminal or a pipe, and no agent ran the command."""
    mode = os.fstat(1).st_mode
    is_piped = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
    return (is_piped or os.isatty(1)) and not common.run_by_agent()


async def _expire_watching(feed: Feed) -> None:
    """`tail` reads no keys, so assume that the user has left after two minutes."""
    await trio.sleep(user_state.WATCHING_LASTS / SECOND)
    feed.set_watching(False)


def _exit_when_stdout_closes() -> None:
    """Without this, a closed pipe would go unnoticed until the next message."""
    gone = select.POLLERR | select.POLLHUP
    watch = select.poll()
    watch.register(1, gone)
    if watch.poll()[0][1] & gone:
        os._exit(0)


@click.command()
@click.argument("room", required=False, shell_complete=common.complete_room)
@click.option(
    "-n",
    "--count",
    type=common.COUNT,
    help="Start with this many earlier messages (10 in a terminal, else 0).",
)
@common.json_option
def tail(room: str | None, count: int | None, as_json: bool) -> None:
    base = common.open_base()
    rooms = common.find_rooms(base, room)
    cursors = history.heads(base, rooms)
    subscription = Subscription(cursors, "none" if room else "all", watching=_user_may_be_reading())
    show = partial(common.write_message, as_json=as_json, room=not room, flush=True)
    if count is None:
        count = 10 if sys.stdout.isatty() else 0
    if count:
        earlier = [m for name in rooms for m in islice(history.newest_first(base, name), count)]
        # The feed delivers anything that arrived after the cursors were read.
        earlier = [m for m in earlier if m.seq is None or m.at <= subscription.cursor(m.room)]
        for message in sorted(earlier, key=lambda message: message.at)[-count:]:
            show(message)

    async def follow() -> None:
        async with open_hub_client(base) as hub:
            await hub.status()  # Fail now if no hub can start. The feed would keep retrying.
            feed = Feed(hub, subscription)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_expire_watching, feed)
                # Print in a thread: this process may be the hub, which a full pipe must not block.
                await feed.run(
                    lambda message: trio.to_thread.run_sync(show, message, abandon_on_cancel=True)
                )

    threading.Thread(target=_exit_when_stdout_closes, daemon=True).start()
    trio.run(follow)
