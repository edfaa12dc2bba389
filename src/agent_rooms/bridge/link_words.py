"""The text of the notices that the bridge writes into a shared room."""

from collections.abc import Sequence

from agent_rooms.common.text import one_line
from agent_rooms.messages.message import Message
from agent_rooms.messages.quoting import brief, count

_MAX_QUOTED = 10


def missing(origin: str) -> str:
    return f"Some earlier messages from {origin} never arrived here: the server no longer has them."


def too_large(size: int, limit: int | None) -> str:
    allowed = f"its limit is {limit:,}" if limit else "that is over its limit"
    return f"it takes {size:,} bytes on the NATS server, and {allowed}. Send it in shorter parts"


def would_be_refused(error: str) -> str:
    return f"they would refuse it ({error})"


def unsent(message: Message, why: str) -> str:
    start = one_line(message.text, 60)
    return f"The text of message {message.seq} ({start}) did not reach the other machines: {why}."


def undelivered(messages: Sequence[Message], where: str, why: str) -> str:
    """List a sender's undelivered messages, with tasks and steps first."""
    quoted = sorted(messages, key=lambda message: not message.step)[:_MAX_QUOTED]
    lines = [
        f"seq {m.seq}{f' (task={one_line(m.step, 10)})' if m.step else ''}: {one_line(m.text, 60)}"
        for m in quoted
    ]
    if more := len(messages) - len(quoted):
        lines.append(f"And {more:,} more, between seq {messages[0].seq} and {messages[-1].seq}.")
    intro = f"{count(len(messages), 'message')} sent here did not reach {where}: {why}."
    return "\n".join([intro, *lines])


EXPIRED = "it was away, and the NATS server no longer had them. Repeat whatever still matters"


def placeholder(text: str) -> str:
    return (
        f"[This message of {len(text):,} characters was too large to cross between machines. "
        "Its sender has been told.]"
    )


TAKEN_LATE = "[Taken. The bridge has recorded this, because the take itself was cut short.]"


def late_take_notice(task: Message) -> str:
    return (
        f"You hold task {task.seq} after all: the NATS server gave it to you, though your message "
        f"was not sent. Finish it or drop it. The task: {one_line(task.text, 300)}"
    )


def cancelled_by_removal(asked: Message) -> str:
    return (
        "This task is cancelled, because the room was cleared or archived on its asker's machine. "
        f"Do no more on it. The task: {brief(asked.text, 300)}"
    )
