"""This module tells a message that was stored twice from a new one that uses the same id.

A sender repeats its request when a hub dies before acknowledging it. If the room was reset or
cleared in that very moment, the next hub finds no trace of the first copy, and stores a second.
Such a copy has the same id and content, comes from another hub, and follows closely. Anything else
is new: a script may well use one id again after its room has been cleared.
"""

from collections import OrderedDict

from agent_rooms.common.times import MINUTE
from agent_rooms.messages.message import Message

_KEPT = 2048
# Longer than a sender waits for a hub that is stuck, before it sends again.
_RESENT_WITHIN = MINUTE


class RecentMessages:
    def __init__(self) -> None:
        self._first_copies: OrderedDict[int, tuple[object, int]] = OrderedDict()

    def is_second_copy(self, message: Message, hub: object) -> bool:
        """Remember that `hub` has delivered a message, and say whether it repeats a recent one."""
        content = hash((message.room, message.id, message.sender, message.text))
        earlier_hub, earlier_at = self._first_copies.pop(content, (hub, 0))
        self._first_copies[content] = hub, message.at
        if len(self._first_copies) > _KEPT:
            self._first_copies.popitem(last=False)
        return earlier_hub != hub and message.at - earlier_at < _RESENT_WITHIN
