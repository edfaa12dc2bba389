"""A feed follows rooms across changes of hub, without missing or repeating a message.

It has its own connection, so a stalled consumer blocks neither the hub nor this process's requests.
"""

import logging
from collections.abc import Awaitable, Callable
from typing import NoReturn

from agent_rooms.common.convert import load
from agent_rooms.common.errors import UserError
from agent_rooms.hub.connection import Connection, Lost, UnusableHub
from agent_rooms.hub.hub_client import Backoff, HubClient
from agent_rooms.hub.protocol import Subscription, accepted, request
from agent_rooms.hub.recent import RecentMessages
from agent_rooms.messages.message import Message

log = logging.getLogger(__name__)

# A read of this many bytes may have drained a full socket, so the hub may have more to send. The
# feed then sends another `sync`, so that a frozen hub times out.
_BACKLOG = 4096


async def _nothing() -> None:
    pass


class Feed:
    def __init__(
        self,
        hub: HubClient,
        subscription: Subscription,
        on_duplicate: Callable[[Message], None] = lambda message: None,
    ) -> None:
        self._election = hub.election
        self.subscription = subscription
        self._connection: Connection | None = None
        self._recent = RecentMessages()
        self._on_second_copy = on_duplicate
        self._backoff = Backoff()

    def resubscribe(self) -> None:
        """Reconnect and subscribe again. Call this after changing `subscription`."""
        if self._connection:
            self._connection.interrupt()
            self._connection = None

    def set_watching(self, is_watching: bool) -> None:
        """Tell the hub whether the user is reading this feed."""
        if is_watching != self.subscription.watching:
            self.subscription.watching = is_watching
            self.resubscribe()

    async def run(
        self,
        on_message: Callable[[Message], Awaitable[None]],
        on_change: Callable[[], Awaitable[None]] = _nothing,
    ) -> NoReturn:
        """Pass each message to `on_message`. Call `on_change` after a possible pause or resume."""
        unusable = None
        while True:
            connection = None
            try:
                connection = self._connection = await self._election.connect(replacing=unusable)
                await self._follow(connection, on_message, on_change)
            except (Lost, UserError, OSError) as failure:
                unusable = connection if isinstance(failure, UnusableHub) else None
                if not isinstance(failure, Lost) and not self._backoff.failures:
                    log.warning("cannot follow the rooms: %s", failure)
                was_resubscribed = connection is not None and self._connection is None
                if not was_resubscribed:
                    await self._backoff.after(failure)
            finally:
                if connection:
                    connection.close()

    async def _follow(
        self,
        connection: Connection,
        on_message: Callable[[Message], Awaitable[None]],
        on_change: Callable[[], Awaitable[None]],
    ) -> NoReturn:
        await connection.greet(self._backoff.deadline)
        # The hub answers `sync` once it has sent everything. The deadline applies until then, so a
        # hub that freezes with messages pending is replaced without waiting for a send.
        connection.post(request("subscribe", self.subscription))
        connection.post(request("sync"))
        pending_replies, subscribed = 2, False
        while self._connection is connection:
            if not pending_replies and connection.reader.largest_read >= _BACKLOG:
                connection.reader.largest_read = 0
                connection.post(request("sync"))
                pending_replies = 1
            data = await connection.receive(self._backoff.deadline if pending_replies else None)
            if self._connection is not connection:
                break
            if "ok" in data:
                accepted(data)
                pending_replies -= 1
                if not pending_replies:
                    self._backoff = Backoff()
                if not pending_replies and not subscribed:
                    subscribed = True
                    await on_change()
            elif "event" in data:
                await on_change()
            elif message := self._accept(data, connection):
                await on_message(message)
        raise Lost

    def _accept(self, data: object, connection: Connection) -> Message | None:
        """Parse a line and move the cursor. Return the message if it is to be delivered."""
        try:
            message = load(Message, data)
        except UserError as error:
            log.warning("skipped a line from the hub: %s", error)
            return None
        if not self.subscription.advance(message):
            return None
        if self._recent.is_duplicate(message, connection.identity):
            self._on_second_copy(message)
            return None
        return message
