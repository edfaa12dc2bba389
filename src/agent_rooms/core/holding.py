"""Wake-ups that a pause or a stop is holding back, in bounded memory."""

from collections.abc import Callable, Iterable

from agent_rooms.core.message import Message
from agent_rooms.core.wake import CONTEXT, Digest, Wake

# How many held mentions the push quotes. The others are unread, and a wait returns them.
_QUOTED = 20


class Holding:
    def __init__(self, you: str) -> None:
        self._you = you
        self.mentions = Digest(_QUOTED)
        self.talk = Digest(CONTEXT)

    def add(self, message: Message) -> None:
        (self.mentions if message.is_for(self._you) else self.talk).add(message)

    def messages(self) -> list[Message]:
        return _in_order([*self.mentions.messages, *self.talk.messages])


def as_one_wake(you: str, held: list[Holding], was_shown: Callable[[Message], bool]) -> Wake | None:
    """One push for all of `held`, unless the model has been shown it already."""
    kept = [message for holding in held for message in holding.messages()]
    fresh = _in_order(message for message in kept if not was_shown(message))
    if not fresh:
        return None
    quoted = [message for message in fresh if message.is_for(you)][-_QUOTED:]
    talk = [message for message in fresh if not message.is_for(you)][-CONTEXT:]
    return Wake(
        you,
        (quoted or talk)[-1],
        context=tuple(talk),
        skipped=sum(holding.talk.count for holding in held) if talk else 0,
        quoted=tuple(quoted),
        held=sum(holding.mentions.count + holding.talk.count for holding in held),
    )


def _in_order(messages: Iterable[Message]) -> list[Message]:
    return sorted(messages, key=lambda message: message.at)
