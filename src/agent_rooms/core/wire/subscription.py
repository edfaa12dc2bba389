"""A subscription says which rooms a connection follows, and how far it has got in each."""

from typing import Literal

from attrs import define, field

from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.names import parties


@define
class Subscription:
    """This is the body of a `subscribe` request. Both ends move its cursors as messages pass.

    `rooms` maps each room to the last `at` received. `others` adds rooms that are not listed,
    from their start: every one, or the direct conversations of `agent`. An agent is not sent its
    own messages. `watching` says that a person is reading.
    """

    rooms: dict[str, int] = field(factory=dict)
    others: Literal["none", "direct", "all"] = "none"
    agent: str | None = None
    watching: bool = False

    def covers(self, room: str) -> bool:
        return (
            room in self.rooms
            or self.others == "all"
            or (self.others == "direct" and self.agent in parties(room))
        )

    def cursor(self, room: str) -> int:
        return self.rooms.get(room, 0)

    def advance(self, message: Message) -> bool:
        """Move the cursor past a message, and say whether the message is to be delivered."""
        if not self.covers(message.room) or message.at <= self.cursor(message.room):
            return False
        self.rooms[message.room] = message.at
        return not message.is_from(self.agent)
