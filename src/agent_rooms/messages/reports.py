"""These types report on messages: how a send went, how far one has got, a page of history."""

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
    "remote",
]
ReceiptStage = Literal["kept", "pushed", "seen", "answered"]


@frozen
class Outcome:
    """An outcome says whether a message reaches one name that it mentions, and if not, why."""

    name: str
    delivery: Delivery = field(metadata={"key": "fate"})
    near: tuple[str, ...] = ()
    # What the agent is doing, if that keeps it from acting: `blocked` or `limited`.
    activity: Activity | None = field(default=None, metadata=RARE)
    # For the person: whether it is now in their inbox.
    in_inbox: bool = field(default=False, metadata=RARE)

    @property
    def wakes_an_agent(self) -> bool:
        return self.delivery in ("pushed", "unconfirmed", "remote") and self.name != HUMAN

    @property
    def is_plain(self) -> bool:
        """Say whether the name is simply reached, so that a person needs no remark on it."""
        return self.delivery in ("pushed", "unconfirmed") and not self.activity

    @property
    def is_likely_typo(self) -> bool:
        """Say whether the sender seems to have meant someone whom the message does not reach."""
        return self.delivery in ("unknown", "missed", "absent")

    @property
    def suggestion(self) -> str:
        return did_you_mean(f"@{name}" for name in self.near)


@frozen
class Receipt:
    """A receipt says how far a stored message has got with one name that it mentions."""

    name: str
    stage: ReceiptStage


@frozen(kw_only=True)
class SendReport:
    """This is what a sender is told once the hub has stored its message."""

    message: Message
    outcomes: tuple[Outcome, ...]
    paused: bool
    alone: bool
    # If the send created the room, the existing rooms that may have been meant. Otherwise None.
    similar: tuple[str, ...] | None
    # The agents that it wakes. If a mention wakes any, those woken without one are left out.
    woken: tuple[str, ...] = ()
    # The task that it opened or changed, as it stands afterwards.
    task: Task | None = None
    # The queued tasks that it has started or dropped.
    followers: tuple[Task, ...] = ()
    # The task that it named in `after`.
    earlier: Task | None = None
    # The sender's own unfinished task, if this is a new task in reply to it.
    doubled: Task | None = None
    # Whether a person wrote it, and so lifted a stop.
    lifts: bool = False
    # What is to be said about the link to other machines.
    link: str = ""

    @property
    def created_the_room(self) -> bool:
        return self.similar is not None

    @property
    def room_suggestion(self) -> str:
        return did_you_mean(map(label, self.similar or ()))

    @property
    def wakes_nobody(self) -> bool:
        """Say whether it wakes nobody, although neither a pause nor a stop holds it back."""
        return not (self.woken or self.lifts or self.paused or self.message.brake == STOP)


@frozen
class Page:
    """A page is some of a room's history, oldest first. `before` leads to older ones, if any."""

    messages: tuple[Message, ...]
    before: int | None
    reaches_newest: bool
