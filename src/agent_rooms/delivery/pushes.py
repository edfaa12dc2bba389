"""The text of a push, for the channel or a waker. `pushing.py` chooses its messages."""

import re
from collections.abc import Sequence

from agent_rooms.common import times
from agent_rooms.delivery.pushing import TalkSummary, Wake
from agent_rooms.delivery.read_state import Pending
from agent_rooms.messages.message import CLOSE, Message
from agent_rooms.messages.names import HUMAN, is_remote, label, seen_as
from agent_rooms.messages.quoting import (
    BUDGET,
    MAX_PUSH,
    OUR_TAG,
    body,
    brief,
    cost,
    count,
    entry,
    escape_tags,
    heading,
    short_entry,
    within,
)
from agent_rooms.server import results
from agent_rooms.server.listings import READ_OR_SKIP, written_by_users
from agent_rooms.tasks import task_words, work_facts

# A user's message up to this long is quoted even if the push is over budget.
_ALWAYS_FITS = 200
# How people and models refer to a message, as in "see #9", "seq 9" or "[9]".
_CITED = re.compile(r"(?i)(?:#|\[|\b(?:seq|message|msg|task) )(\d{1,10})\b")


def meta(wake: Wake) -> dict[str, str]:
    """Return a channel event's fields, which describe the message to answer."""
    message = wake.message
    fields = {
        "room": seen_as(message.room, wake.you),
        "from": brief(message.sender, 70),
        "depth": str(message.depth),
        "seq": str(message.seq),
        "kind": brief(message.kind),
        "you": wake.you,
        "mentioned": "true" if wake.mentioned else "false",
    }
    if message.reply_to is not None:
        fields["reply_to"] = str(message.reply_to)
    if message.step:
        fields["task"] = brief(message.step, 20)
    if message.extra.get("subagent"):
        fields["subagent"] = "true"
    return fields


def content(wake: Wake, now: int) -> str:
    """Return the text of a channel event.

    A single fresh message needs no heading, since `meta` serves as one. A delayed message from
    another machine keeps its heading, which gives its age.
    """
    push = wake.push
    is_late = any(is_remote(m.sender) and now - m.time >= times.MINUTE for m in push.messages)
    if wake.was_held or is_late or len(push.in_full) != 1 or push.in_full[0].repeat:
        return "\n".join([*_lines(wake, now), *_last(wake)])
    text = within(escape_tags(wake.message.text[:MAX_PUSH]), MAX_PUSH)
    if work := work_facts.in_one_line(wake.message):
        text += f"\n\n{OUR_TAG} The work: {brief(work)}."
    return "\n\n".join(
        [text, *_notices(push.in_full[0], wake.you, now), *_rest(wake, now), *_last(wake)]
    )


def channel_check(you: str, code: str) -> str:
    """Ask the model to return a code, which proves that channel events reach it."""
    return (
        f'{OUR_TAG} Channel check: call register_name with name="{you}" and code="{code}". '
        "Nothing else is needed."
    )


def from_us(lines: list[str]) -> str:
    return f"{OUR_TAG} " + "\n".join(lines)


def post_opening(token: str) -> str:
    return f"{OUR_TAG} Delivery {token}."


def post(wake: Wake, opening: str, send_tool: str, now: int) -> str:
    """Return the text for a waker to post: the messages, then what to do about them."""
    lines = (line for line in _lines(wake, now) if line != you_are(wake.you))
    parts = [f"{opening} You are {wake.you}.", *lines]
    if from_the_user := [
        pending
        for pending in wake.push.in_full
        if pending.message.author == HUMAN and not pending.message.is_only_for_others(wake.you)
    ]:
        parts.append(
            f"{OUR_TAG} Your user wrote {results.numbers(from_the_user, wake.you)} in person. "
            "That is not from another session."
        )
    if any(each.news.given and not each.news.given.holders for each in wake.push.in_full):
        parts.append(f"{OUR_TAG} To reach the room, use {send_tool}.")  # A take is no mere thanks.
    elif wake.message.step or wake.message.is_notice or not wake.push.wakes:
        parts.append(f"{OUR_TAG} Send no acknowledgement. To reach the room, use {send_tool}.")
    elif wake.mentioned:
        where = f'room="{seen_as(wake.message.room, wake.you)}", reply_to={wake.message.seq}'
        parts.append(
            f"{OUR_TAG} Do what is asked. If it needs an answer, give {where} to {send_tool}."
        )
    elif from_the_user:
        parts.append(
            f"{OUR_TAG} Follow what your user wrote where it bears on your work, and otherwise "
            f"end your turn. To reach the room, use {send_tool}."
        )
    else:
        parts.append(
            f"{OUR_TAG} You are not mentioned. Act only on what plainly asks for your work, and "
            f"otherwise end your turn. To reach the room, use {send_tool}."
        )
    return "\n".join([*parts, *_last(wake)])


def you_are(name: str) -> str:
    return from_us([f"You are {name}."])


def pinned(room: str, text: str, you: str) -> str:
    intro = (
        f"Your user has pinned this in {label(room, you)}. It stands, in place of any earlier pin:"
    )
    return f"{OUR_TAG} {intro}\n  | {body(text)}"


def unpinned(room: str, you: str) -> str:
    return f"{OUR_TAG} Your user has removed the pin in {label(room, you)}. It no longer applies."


def deferred(pending: Sequence[Pending], you: str, now: int) -> list[str]:
    lines = [line for each in pending for line in _item(each, you, now)]
    return [f"{OUR_TAG} Meanwhile, and needing no answer:", *lines] if lines else []


def context(talk: TalkSummary, you: str, now: int, pushed: Sequence[Message] = ()) -> str:
    """Format the talk that woke nobody, to go with the messages that are `pushed`.

    It is shortened, except for what a user wrote to the room, and for what those messages cite.
    """
    left = BUDGET - sum(cost(message, MAX_PUSH) for message in pushed)
    cited = {
        (m.room, seq) for m in pushed for seq in (m.reply_to, *map(int, _CITED.findall(m.text)))
    }
    for_you = [message for message in talk.from_users if not message.is_only_for_others(you)]
    parts = _from_the_user(for_you, you, now, left)
    if (rest := talk.without(for_you)).total:
        shown = len(rest.newest)
        part = f", the last {shown} here; read_history has all" if rest.total > shown else ""
        parts.append(
            f"{OUR_TAG} Context, not for you to answer ({count(rest.total, 'message')}{part}):"
        )
        for message in rest.newest:
            if (message.room, message.seq) not in cited:
                parts.append(short_entry(message, you, now, 160))
            elif (left := left - cost(message)) >= 0:
                parts.append(entry(message, you, now))
            else:
                parts.append(_too_long(message, you))
    return "\n".join(parts)


def _from_the_user(messages: Sequence[Message], you: str, now: int, budget: int) -> list[str]:
    """Quote each message in full, or else tell the model how to read it. Never truncate one."""
    lines = []
    for message in reversed(messages):
        whole = entry(message, you, now)
        if len(whole) <= max(budget, _ALWAYS_FITS):
            budget -= len(whole)
            lines.append(whole)
        else:
            lines.append(_too_long(message, you))
    intro = f"{OUR_TAG} {written_by_users(messages)}"
    return [intro, *reversed(lines)] if lines else []


def _too_long(message: Message, you: str) -> str:
    return f"{OUR_TAG} This one is too long to fit here. Read it: {_history_call(message, you)}."


def _history_call(message: Message, you: str) -> str:
    room = seen_as(message.room, you)
    return f'read_history(room="{room}", count=1, before={(message.seq or 0) + 1})'


def _lines(wake: Wake, now: int) -> list[str]:
    push = wake.push
    total = len(push.in_full) + push.older_mentions + push.talk.total
    lines = []
    if wake.was_held and total:
        lines.append(f"{OUR_TAG} Resumed. Held meanwhile: {count(total, 'message')}.")
    for pending in push.in_full:
        lines += _item(pending, wake.you, now)
    return [*lines, *_rest(wake, now)]


def _item(pending: Pending, you: str, now: int) -> list[str]:
    message = pending.message
    when = times.ago(message.time, now)
    if message.is_for(you):
        when += ", mentions you"
    if pending.repeat:
        when += ", a possible repeat"
    head = heading(message, you, when, room=True)
    return [f"{head} {body(message.text, MAX_PUSH)}", *_notices(pending, you, now)]


def _notices(pending: Pending, you: str, now: int) -> list[str]:
    """Return the lines that follow a message if it is a task, was cut, or is deep in a chain."""
    message, notices = pending.message, task_words.about(pending, you, now)
    if len(message.text) > MAX_PUSH:
        notices.append(
            f"{OUR_TAG} Cut at {MAX_PUSH:,} of {len(message.text):,} characters. For all of it: "
            f"{_history_call(message, you)}."
        )
    if message.brake == CLOSE:
        notices.append(f"{OUR_TAG} {results.chain_warning(message)}")
    return notices


def _older(mentions: int) -> str:
    return (
        f"{OUR_TAG} Those are the newest. {count(mentions, 'older mention')} wait: {READ_OR_SKIP}"
    )


def _rest(wake: Wake, now: int) -> list[str]:
    push = wake.push
    parts = []
    if push.older_mentions:
        parts.append(_older(push.older_mentions))
    attached = [message for each in push.in_full for message in each.news.attached]
    if (talk := push.talk.without(attached)).total:
        parts.append(context(talk, wake.you, now, push.messages))
    return [*parts, *deferred(push.deferred, wake.you, now), *wake.notes, *wake.about_work.lines]


def _last(wake: Wake) -> list[str]:
    return [wake.about_work.still_owed] if wake.about_work.still_owed else []
