"""The words of a push, on the channel and in the inbox."""

from collections.abc import Sequence

from agent_rooms.core import times
from agent_rooms.core.message import CLOSE, Message
from agent_rooms.core.names import seen_as
from agent_rooms.core.wake import EXCERPT, Wake
from agent_rooms.core.words.quoting import MARK, body, brief, count, defuse, heading, short_entry

# A push is paid for whether or not it is wanted. Longer text is there to be asked for.
MAX_PUSH = 8_000


def channel_meta(wake: Wake) -> dict[str, str]:
    message = wake.message
    meta = {
        "room": seen_as(message.room, wake.you),
        "from": brief(message.sender, 40),
        "depth": str(message.depth),
        "seq": str(message.seq),
        "kind": brief(message.kind),
        "you": wake.you,
        "mentioned": "true" if wake.mentioned else "false",
    }
    if message.reply_to is not None:
        meta["reply_to"] = str(message.reply_to)
    return meta


def channel_content(wake: Wake, now: int) -> str:
    if wake.held:
        return _held(wake, now)
    return "\n\n".join([defuse(wake.message.text[:MAX_PUSH]), *_notices(wake, now)])


def channel_check(you: str, code: str) -> str:
    return (
        f'{MARK} Channel check: call register_name with name="{you}" and code="{code}". '
        "Nothing else is needed."
    )


def inbox_item(wake: Wake, now: int) -> str:
    if wake.held:
        return _held(wake, now)
    # The time of day keeps posts apart: the host drops one that repeats an earlier text.
    when = times.iso(wake.message.time)[11:] + (", mentions you" if wake.mentioned else "")
    head = heading(wake.message, wake.you, when, room=True)
    return "\n".join([f"{head} {body(wake.message.text[:MAX_PUSH])}", *_notices(wake, now)])


def inbox_post(wakes: Sequence[Wake], talk: Sequence[Message], skipped: int, now: int) -> str:
    you = wakes[-1].you
    parts = [f"{MARK} You are {you}. New, as [room seq] sender:"]
    parts += [inbox_item(wake, now) for wake in wakes]
    if skipped:
        parts.append(_context(you, talk, skipped, now))
    if mentions := [wake for wake in wakes if wake.mentioned]:
        newest = mentions[-1].message
        parts.append(
            f"{MARK} If an answer is needed, use mcp__agent-rooms__send_message, not SendMessage "
            f'(room="{seen_as(newest.room, you)}", reply_to={newest.seq}).'
        )
    else:
        parts.append(
            f"{MARK} You are not mentioned: just take note. "
            "Only mcp__agent-rooms__send_message reaches the room."
        )
    return "\n".join(parts)


def _notices(wake: Wake, now: int) -> list[str]:
    message = wake.message
    notices = []
    if len(message.text) > MAX_PUSH:
        notices.append(
            f"{MARK} Cut at {MAX_PUSH:,} of {len(message.text):,} characters. For all of it: "
            f'read_history(room="{seen_as(message.room, wake.you)}", count=1, '
            f"before={(message.seq or 0) + 1})."
        )
    if message.brake == CLOSE:
        notices.append(
            f"{MARK} This thread is {message.depth} messages deep. "
            "Close it: answer only if the work depends on it."
        )
    if wake.skipped:
        notices.append(_context(wake.you, wake.context, wake.skipped, now))
    return notices


def _context(you: str, talk: Sequence[Message], skipped: int, now: int) -> str:
    part = f", the last {len(talk)} here; read_history has all" if skipped > len(talk) else ""
    intro = f"{MARK} Context, not for you to answer ({count(skipped, 'message')}{part}):"
    return "\n".join([intro, *(short_entry(message, you, now, 160) for message in talk)])


def _held(wake: Wake, now: int) -> str:
    parts = [f"{MARK} Resumed. Held meanwhile: {count(wake.held, 'message')}."]
    if wake.quoted:
        share = min(EXCERPT, MAX_PUSH // 2 // len(wake.quoted))
        parts += [short_entry(message, wake.you, now, share) for message in wake.quoted]
        parts.append(f"{MARK} wait_for_messages returns what is unread, in full.")
    if wake.skipped:
        parts.append(_context(wake.you, wake.context, wake.skipped, now))
    return "\n".join(parts)
