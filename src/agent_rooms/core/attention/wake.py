"""A wake-up: a push, with what the server has to add to it, whichever way it travels."""

from attrs import frozen

from agent_rooms.core.attention.pushing import Push
from agent_rooms.core.messages.message import Message


@frozen
class Wake:
    you: str
    push: Push
    # Whether a pause, a stop or the agent's absence has held it back.
    was_held: bool = False
    # What the server has to say itself, such as that the person has moved the agent.
    notes: tuple[str, ...] = ()
    # What it is about if the push is empty: a task that the agent still owes.
    subject: Message | None = None

    @property
    def message(self) -> Message:
        """The message to answer, which is the newest mention, or else the newest of all."""
        push = self.push
        messages = push.messages or ([self.subject] if self.subject else push.talk.newest)
        return ([message for message in messages if message.is_for(self.you)] or messages)[-1]

    @property
    def mentioned(self) -> bool:
        return self.message.is_for(self.you) or self.message is self.subject
