"""Quoting messages for a model, so that none can pose as another message or as the host."""

import re

from agent_rooms.common import times
from agent_rooms.common.text import MAX_TEXT, escape_controls, indent, lines, one_line, shorten
from agent_rooms.delivery.waking import TaskNews
from agent_rooms.messages.heading import heading_of
from agent_rooms.messages.message import CLOSE, STOP, Message
from agent_rooms.messages.names import label

# Marks this server's own text where it appears next to quoted messages.
OUR_TAG = "[agent-rooms]"

# Characters in one result or post. Hosts warn at about 10,000 tokens. One message may exceed it.
BUDGET = 24_000
# Characters of one message in a push. A push costs tokens whether or not it is wanted, so the model
# has to ask for the rest of a longer text.
MAX_PUSH = 8_000
# Characters of earlier messages that may be attached to a new task.
MAX_ATTACHED = 12_000

_TAG = r"(?:channel|system-reminder|cross-session-message)(?![\w-])"
# The `<` of one of the host's own tags, such as `<channel>`, `</ Channel>` or `< channel from=`,
# but not that of `i < channels` or `List<Channel>`.
_HOST_TAG = re.compile(rf"<(?={_TAG}|(?i:\s*+/\s*+{_TAG}|\s*+{_TAG}\s++[\w-]++\s*+=))")
_OUR_TAG_IN_TEXT = re.compile(r"\[(agent-rooms)\]", re.IGNORECASE)


def escape_tags(text: str) -> str:
    """Escape control characters, and any tag that imitates the host's or this server's."""
    return _OUR_TAG_IN_TEXT.sub(
        lambda found: f"({found[1]})", _HOST_TAG.sub("&lt;", escape_controls(text))
    )


def brief(text: str, limit: int = 200) -> str:
    """Return a text as one short line that is safe to show to a model."""
    return escape_tags(one_line(text, limit))


def heading(message: Message, viewer: str | None, when: str, *, room: bool) -> str:
    """Return a message's heading, as in `[#general 12] lead (3m ago, reply to 7):`."""
    facts = heading_of(message)
    where = f"{label(message.room, viewer)} {facts.number}" if room else facts.number
    if facts.is_from_the_user:
        notes = ["your user", when]
    elif facts.is_notice:
        notes = ["automatic notice", when]
    else:
        notes = [brief(facts.kind), when] if facts.kind else [when]
    if facts.by_subagent:
        notes.append("by its subagent")
    if facts.reply_to is not None:
        notes.append(f"reply to {facts.reply_to}")
    if facts.opens_a_task or facts.step:
        notes.append(f"task {facts.step}" if facts.step else "task")
    if facts.work:
        notes.append(brief(facts.work))
    if facts.after:
        notes.append(f"after {facts.after}")
    if facts.brake == STOP:
        notes.append("chain stopped")
    elif facts.brake == CLOSE:
        notes.append("long back-and-forth: close it")
    return f"[{where}] {brief(facts.sender, 70)} ({', '.join(notes)}):"


def within(shown: str, limit: int) -> str:
    """Truncate an escaped text to 9/8 of `limit`. Escaping can make it several times as long."""
    return shorten(shown, limit + limit // 8)


def body(text: str, limit: int = MAX_TEXT) -> str:
    """Quote the first `limit` characters of a text, with a margin on each line but the first.

    If there are so many lines that the margins make it too long, they are joined into one.
    """
    safe = escape_tags(text[:limit])
    quoted = indent(safe, "  | ")
    return quoted if within(quoted, limit) == quoted else within("⏎".join(lines(safe)), limit)


def entry(
    message: Message, viewer: str | None, now: int, *, room: bool = True, repeat: bool = False
) -> str:
    when = times.ago(message.time, now) + (", a possible repeat" if repeat else "")
    return f"{heading(message, viewer, when, room=room)} {body(message.text)}"


def short_entry(message: Message, viewer: str | None, now: int, limit: int = 200) -> str:
    when = times.ago(message.time, now)
    return f"{heading(message, viewer, when, room=True)} {brief(message.text, limit)}"


def cost(message: Message, limit: int = MAX_TEXT) -> int:
    """Estimate how many characters a message takes in a result or a push, for budgets."""
    return len(body(message.text, limit)) + (280 if message.step == "new" else 80)


def cost_of_news(news: TaskNews) -> int:
    """Estimate the characters attached to a message that gives an agent a task."""
    attached = sum(cost(message, MAX_PUSH) for message in (*news.attached, *news.accepted))
    return min(MAX_ATTACHED, attached) + len(news.output)


def bounded(lines: list[str], budget: int = BUDGET) -> str:
    """Join as many lines as fit in `budget`, and count the rest."""
    size = 0
    for index, line in enumerate(lines):
        size += len(line) + 1
        if size > budget:
            return "\n".join([*lines[:index], f"And {len(lines) - index:,} more."])
    return "\n".join(lines)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
