"""The words of a push, on the channel and by a courier, and of talk that rides along."""

from agent_rooms.core import times
from agent_rooms.core.attention.attention import Pending
from agent_rooms.core.attention.pushing import TalkSummary
from agent_rooms.core.attention.wake import Wake
from agent_rooms.core.messages.message import CLOSE
from agent_rooms.core.messages.names import HUMAN, seen_as
from agent_rooms.core.words import results, task_words
from agent_rooms.core.words.listings import READ_OR_SKIP
from agent_rooms.core.words.quoting import (
    MAX_PUSH,
    OUR_TAG,
    body,
    brief,
    count,
    defuse,
    heading,
    short_entry,
    within,
)


def meta(wake: Wake) -> dict[str, str]:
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
    """For the channel, where `meta` is the heading of a single message."""
    push = wake.push
    if wake.was_held or len(push.in_full) != 1 or push.in_full[0].repeat:
        return "\n".join(_lines(wake, now))
    text = within(defuse(wake.message.text[:MAX_PUSH]), MAX_PUSH)
    return "\n\n".join([text, *_notices(push.in_full[0], wake.you), *_rest(wake, now)])


def channel_check(you: str, code: str) -> str:
    return (
        f'{OUR_TAG} Channel check: call register_name with name="{you}" and code="{code}". '
        "Nothing else is needed."
    )


def from_us(lines: list[str]) -> str:
    return f"{OUR_TAG} " + "\n".join(lines)


def post_opening(token: str) -> str:
    return f"{OUR_TAG} Delivery {token}."


def post(wake: Wake, opening: str, send_tool: str, now: int) -> str:
    parts = [f"{opening} You are {wake.you}.", *_lines(wake, now)]
    if mine := [pending for pending in wake.push.in_full if pending.message.author == HUMAN]:
        parts.append(
            f"{OUR_TAG} Your user wrote {results.numbers(mine, wake.you)} in person. "
            "That is not from another session."
        )
    if wake.message.step or wake.message.is_notice:
        parts.append(f"{OUR_TAG} To reach the room, use {send_tool}. Send no acknowledgement.")
    elif wake.mentioned:
        where = f'room="{seen_as(wake.message.room, wake.you)}", reply_to={wake.message.seq}'
        parts.append(
            f"{OUR_TAG} Do what is asked. If it needs an answer, use {send_tool} ({where})."
        )
    else:
        parts.append(
            f"{OUR_TAG} You are not mentioned. Act only on what plainly asks for your work, and "
            f"otherwise end your turn. To reach the room, use {send_tool}."
        )
    return "\n".join(parts)


def context(talk: TalkSummary, you: str, now: int) -> str:
    shown = len(talk.newest)
    part = f", the last {shown} here; read_history has all" if talk.total > shown else ""
    intro = f"{OUR_TAG} Context, not for you to answer ({count(talk.total, 'message')}{part}):"
    return "\n".join([intro, *(short_entry(message, you, now, 160) for message in talk.newest)])


def _lines(wake: Wake, now: int) -> list[str]:
    push = wake.push
    total = len(push.in_full) + push.older_mentions + push.talk.total
    held = [f"{OUR_TAG} Resumed. Held meanwhile: {count(total, 'message')}."]
    items = [line for pending in push.in_full for line in _item(pending, wake.you, now)]
    return [*held * bool(wake.was_held and total), *items, *_rest(wake, now)]


def _item(pending: Pending, you: str, now: int) -> list[str]:
    message = pending.message
    when = times.ago(message.time, now) + ", mentions you" * message.is_for(you)
    head = heading(message, you, when + ", a possible repeat" * pending.repeat, room=True)
    return [f"{head} {body(message.text, MAX_PUSH)}", *_notices(pending, you)]


def _notices(pending: Pending, you: str) -> list[str]:
    message, notices = pending.message, task_words.how_to_finish(pending, you)
    if len(message.text) > MAX_PUSH:
        notices.append(
            f"{OUR_TAG} Cut at {MAX_PUSH:,} of {len(message.text):,} characters. For all of it: "
            f'read_history(room="{seen_as(message.room, you)}", count=1, '
            f"before={(message.seq or 0) + 1})."
        )
    if message.brake == CLOSE:
        notices.append(f"{OUR_TAG} {results.close_it(message)}")
    return notices


def _older(mentions: int) -> str:
    return (
        f"{OUR_TAG} Those are the newest. {count(mentions, 'older mention')} wait: {READ_OR_SKIP}"
    )


def _rest(wake: Wake, now: int) -> list[str]:
    push = wake.push
    return [
        *([_older(push.older_mentions)] if push.older_mentions else []),
        *([context(push.talk, wake.you, now)] if push.talk.total else []),
        *wake.notes,
    ]
