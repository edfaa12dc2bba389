"""What is reported about messages: how a send went, how far one has got, a page of history."""

from typing import Literal

from attrs import field, frozen

from agent_rooms.core.agents.views import Activity
from agent_rooms.core.convert import RARE
from agent_rooms.core.messages.message import STOP, Message
from agent_rooms.core.messages.names import HUMAN, did_you_mean, label
from agent_rooms.core.work.tasks import Task

Delivery = Literal[
    "pushed",
    "unconfirmed",
    "offline",
    "suspended",
    "pull",
    "paused",
    "stopped",
    "unwatched",
    "absent",
    "unknown",
    "missed",
    "deferred",
    "alerted",
    "remote",
]
ReceiptStage = Literal["kept", "pushed", "seen", "answered"]


@frozen
class Outcome:
    """What is known about a message reaching one name that it mentions."""

    name: str
    delivery: Delivery = field(metadata={"key": "fate"})
    near: tuple[str, ...] = ()
    # Set only if it keeps the agent from acting: `blocked` or `limited`.
    activity: Activity | None = field(default=None, metadata=RARE)

    @property
    def wakes_an_agent(self) -> bool:
        return self.delivery in ("pushed", "unconfirmed", "remote") and self.name != HUMAN

    @property
    def is_plain(self) -> bool:
        """Say whether the name is simply reached, so that a person needs no remark on it."""
        return self.delivery in ("pushed", "unconfirmed") and not self.activity

    @property
    def is_slip(self) -> bool:
        """Say whether the sender seems to have meant someone whom the message does not reach."""
        return self.delivery in ("unknown", "missed", "absent")

    @property
    def suggestion(self) -> str:
        return did_you_mean(f"@{name}" for name in self.near)


@frozen
class Receipt:
    """How far a stored message has got with one name that it mentions."""

    name: str
    stage: ReceiptStage


@frozen(kw_only=True)
class SendReport:
    """An acknowledged send. `similar` is set when the send created the room."""

    message: Message
    outcomes: tuple[Outcome, ...]
    paused: bool
    alone: bool
    similar: tuple[str, ...] | None
    # The agents that it wakes. If it mentions one of them, the others are not looked for.
    woken: tuple[str, ...] = ()
    # The task that it opened or changed, as it stands afterwards.
    task: Task | None = None
    # Whether it is a person's, and lifts a stop.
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
    """Some of a room's history, oldest first. `before` continues it, if there is more."""

    messages: tuple[Message, ...]
    before: int | None
    reaches_newest: bool
