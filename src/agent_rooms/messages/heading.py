"""The facts in a message's heading, shared by the formats for models, terminals and exports."""

from attrs import frozen

from agent_rooms.messages.message import Message
from agent_rooms.messages.names import HUMAN
from agent_rooms.tasks import work_facts

_STEPS = {step: step for step in ("taken", "done", "dropped", "assign", "checking", "requeued")}
_STEPS["failed"] = "check failed"


@frozen(kw_only=True)
class Heading:
    # The `seq`, or a dash for a legacy message.
    number: str
    sender: str
    # The sender's kind, unless that is `agent` or the same as its name.
    kind: str | None
    is_from_the_user: bool
    is_notice: bool
    by_subagent: bool
    reply_to: int | None
    opens_a_task: bool
    # The tasks that it comes after, as in `2, 3`.
    after: str
    # The task step, other than `new`. An unknown one is shown as `step`.
    step: str | None
    # The git facts and the verdict of a result.
    work: str
    brake: str | None

    @property
    def relation(self) -> str:
        """The link to a task or an earlier message, as in `task 4 done`."""
        if self.step:
            return ", ".join(filter(None, (f"task {self.reply_to} {self.step}", self.work)))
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
        after=", ".join(map(str, message.after)),
        step="reopened"
        if step and message.extra.get("reopens")
        else step and _STEPS.get(step, "step"),
        work=work_facts.in_one_line(message),
        brake=message.brake,
    )
