"""Tells a message that was stored twice from a new one that reuses its id.

A sender retries when a hub dies before acknowledging. If the room was reset or cleared just then,
the next hub cannot find the first copy, and stores a second. A duplicate has the same id and
content, and follows within a minute. Both copies may arrive through that next hub.

A script may reuse an id of its own after its room has been cleared. So unless the id is one of our
random ones, a duplicate must also come from another hub than the first copy.
"""

import re
from collections import OrderedDict

from agent_rooms.common.times import MINUTE
from agent_rooms.messages.message import Message

_KEPT = 2048
# Longer than a sender waits for a stuck hub before it retries.
_RESENT_WITHIN = MINUTE
# What `store.base.token` returns.
_RANDOM_ID = re.compile(r"[0-9a-f]{24}")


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
        is_soon = earlier_at > 0 and message.at - earlier_at < _RESENT_WITHIN
        return is_soon and (earlier_hub != hub or bool(_RANDOM_ID.fullmatch(message.id)))
