"""What a push is made of, whichever way it travels."""

from collections import deque

from attrs import evolve, frozen

from agent_rooms.core.message import Message
from agent_rooms.core.text import shorten

EXCERPT = 600


def excerpt(message: Message) -> Message:
    """The message with its text cut to what a quotation needs, for keeping in memory."""
    if len(message.text) <= EXCERPT:
        return message
    return evolve(message, text=shorten(message.text, EXCERPT))


class Digest:
    """The newest few of any number of messages, and how many there were."""

    def __init__(self, keep: int) -> None:
        self.messages: deque[Message] = deque(maxlen=keep)
        self.count = 0

    def add(self, message: Message) -> None:
        self.messages.append(excerpt(message))
        self.count += 1


# Enough of the skipped talk to follow a mention; the history has the rest.
CONTEXT = 5


@frozen
class Wake:
    """One reason to start a model turn.

    Usually that is one message, with any `skipped` talk as `context`. After a pause or a stop it
    is everything that was held: the newest is `message`, and the mentions are `quoted`.
    """

    you: str
    message: Message
    context: tuple[Message, ...] = ()
    skipped: int = 0
    quoted: tuple[Message, ...] = ()
    held: int = 0

    @property
    def mentioned(self) -> bool:
        return self.message.is_for(self.you)
