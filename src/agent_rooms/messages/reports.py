"""Result types: the report of a send, a receipt, and a page of history."""

from typing import Literal

from attrs import field, frozen

from agent_rooms.common.convert import RARE
from agent_rooms.messages.message import STOP, Message
from agent_rooms.messages.names import HUMAN, did_you_mean, label
from agent_rooms.session.views import Activity
from agent_rooms.tasks.task import Task

Delivery = Literal[
    "pushed",
    "unconfirmed",
    "offline",
    "suspended",
    "outdated",
    "pull",
    "paused",
    "stopped",
    "unwatched",
    "absent",
    "forwarded",
    "unknown",
    "missed",
    "deferred",
    "queued",
    "later",
    "unaware",
    "remote",
]
ReceiptStage = Literal["kept", "pushed", "seen", "answered"]


@frozen
class Outcome:
    """Whether a message reaches one name that it mentions, and if not, why."""

    name: str
    delivery: Delivery = field(metadata={"key": "fate"})
    near: tuple[str, ...] = ()
    # What the agent is doing, if that keeps it from acting: `blocked` or `limited`.
    activity: Activity | None = field(default=None, metadata=RARE)
    # For the user: whether the message is in their inbox.
    in_inbox: bool = field(default=False, metadata=RARE)

    @property
    def wakes_an_agent(self) -> bool:
        return self.delivery in ("pushed", "unconfirmed", "remote") and self.name != HUMAN

    @property
    def is_plain(self) -> bool:
        """True if the name is reached normally, so that the user needs no warning."""
        return self.delivery in ("pushed", "unconfirmed") and not self.activity

    @property
    def is_likely_typo(self) -> bool:
        return self.delivery in ("unknown", "missed", "absent")

    @property
    def suggestion(self) -> str:
        return did_you_mean(f"@{name}" for name in self.near)


@frozen
class Receipt:
    name: str
    stage: ReceiptStage


@frozen(kw_only=True)
class SendReport:
    """What a sender is told once the hub has stored its message."""

    message: Message
    outcomes: tuple[Outcome, ...]
    paused: bool
    # Whether the pause is that of a budget which is spent.
    is_over_budget: bool = False
    alone: bool
    # If the send created the room, the existing rooms that may have been meant. Otherwise None.
    similar: tuple[str, ...] | None
    # The agents that it wakes. If a mention wakes any, those woken without one are left out.
    woken: tuple[str, ...] = ()
    # The task that it opened or changed, in its new state.
    task: Task | None = None
    # The later tasks that it has started or dropped, or that come after the task it reopened.
    followers: tuple[Task, ...] = ()
    # The tasks that it named in `after`.
    earlier: tuple[Task, ...] = ()
    # If it gave a task to an agent that is not there: those who have nothing to do.
    free: tuple[str, ...] = ()
    # The sender's own unfinished task, if this is a new task in reply to it.
    doubled: Task | None = None
    # True if a user wrote it and so lifted a stop.
    lifts: bool = False
    # A warning about the link to other machines.
    link: str = ""

    @property
    def created_the_room(self) -> bool:
        return self.similar is not None

    @property
    def room_suggestion(self) -> str:
        return did_you_mean(map(label, self.similar or ()))

    @property
    def wakes_nobody(self) -> bool:
        return not (self.woken or self.lifts or self.paused or self.message.brake == STOP)


@frozen
class Page:
    """Part of a room's history, oldest first. `before` is the cursor for the previous page."""

    messages: tuple[Message, ...]
    before: int | None
    reaches_newest: bool
