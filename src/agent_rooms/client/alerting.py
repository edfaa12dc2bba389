"""Whoever stores a message also alerts the person, if that puts a new row in their inbox."""

from functools import partial

import trio

from agent_rooms.alerts import review as alerts
from agent_rooms.core.messages.message import Message
from agent_rooms.store.base import Base


async def alert_of(base: Base, message: Message, is_watched: bool) -> bool:
    """Alert the person if a message that was just stored is new in their inbox, and say if so."""
    if not alerts.may_cause_a_row(message):
        return False
    review = partial(alerts.review, base, stored=message, is_watched=is_watched)
    return await trio.to_thread.run_sync(review)
