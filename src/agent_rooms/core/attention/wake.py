"""A wake-up: a push, with what the server has to add to it, whichever way it travels."""

from attrs import Factory, frozen

from agent_rooms.core.attention.pushing import Push
from agent_rooms.core.messages.message import Message


@frozen
class AboutWork:
    """What a wake-up says about the agent's own work."""

    # A reminder or a retry, and the message that it is about. These are worth a turn by themselves.
    subject: Message | None = None
    lines: tuple[str, ...] = ()
    # The one line that ends every wake-up of a holder.
    still_owed: str = ""


@frozen
class Wake:
    you: str
    push: Push
    # Whether a pause, a stop or the agent's absence has held it back.
    was_held: bool = False
    # What the server has to say itself, such as that the person has moved the agent.
    notes: tuple[str, ...] = ()
    about_work: AboutWork = Factory(AboutWork)

    @property
    def message(self) -> Message:
        """The message to answer, which is the newest mention, or else the newest of all."""
        push, subject = self.push, self.about_work.subject
        messages = push.messages or ([subject] if subject else push.talk.newest)
        return ([message for message in messages if message.is_for(self.you)] or messages)[-1]

    @property
    def mentioned(self) -> bool:
        return self.message.is_for(self.you) or self.message is self.about_work.subject
