"""Tells a message that was stored twice from a new one that reuses its id.

A sender retries when a hub dies before acknowledging. If the room was reset or cleared just then,
the next hub cannot find the first copy, and stores a second. A duplicate has the same id and
content, comes from another hub, and follows within a minute. Anything else is new: a script may
reuse an id after its room has been cleared.
"""

from collections import OrderedDict

from agent_rooms.common.times import MINUTE
from agent_rooms.messages.message import Message

_KEPT = 2048
# Longer than a sender waits for a stuck hub before it retries.
_RESENT_WITHIN = MINUTE


class RecentMessages:
    def __init__(self) -> None:
        self._first_copies: OrderedDict[int, tuple[object, int]] = OrderedDict()

    def is_duplicate(self, message: Message, hub: object) -> bool:
        """Record that `hub` delivered a message, and return True if it is a duplicate."""
        content = hash((message.room, message.id, message.sender, message.text))
        earlier_hub, earlier_at = self._first_copies.pop(content, (hub, 0))
        self._first_copies[content] = hub, message.at
        if len(self._first_copies) > _KEPT:
            self._first_copies.popitem(last=False)
        return earlier_hub != hub and message.at - earlier_at < _RESENT_WITHIN
