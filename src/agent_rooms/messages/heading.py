"""This module picks the facts for a message's heading.

They are put into different words for a model, a terminal and an export.
"""

from attrs import frozen

from agent_rooms.messages.message import Message
from agent_rooms.messages.names import HUMAN

_STEPS = ("taken", "done", "dropped", "assign")


@frozen(kw_only=True)
class Heading:
    # Its `seq`, or a dash for a message of the Node program, which has none.
    number: str
    sender: str
    # The sender's kind, where that is neither `agent` nor plain from its name.
    kind: str | None
    is_from_the_user: bool
    is_notice: bool
    by_subagent: bool
    reply_to: int | None
    opens_a_task: bool
    after: int | None
    # What it does to the task that it replies to. A step that we do not know is just `step`.
    step: str | None
    brake: str | None

    @property
    def relation(self) -> str:
        """Say for a person what it is to a task or to an earlier message, as in `task 4 done`."""
        if self.step:
            return f"task {self.reply_to} {self.step}"
        parts = ["task"] if self.opens_a_task else []
        if self.after:
            parts.append(f"after {self.after}")
        if self.reply_to is not None:
            parts.append(f"reply to {self.reply_to}")
        return ", ".join(parts)


def heading_of(message: Message) -> Heading:
    step = None if message.step == "new" else message.step
    return Heading(
        number="-" if message.seq is None else str(message.seq),
        sender=message.sender,
        kind=None if message.kind in ("agent", message.sender) else message.kind,
        is_from_the_user=message.author == HUMAN,
        is_notice=message.is_notice and message.kind == "script",
        by_subagent=bool(message.extra.get("subagent")),
        reply_to=message.reply_to,
        opens_a_task=message.step == "new",
        after=message.after,
        step=step if step is None or step in _STEPS else "step",
        brake=message.brake,
    )
