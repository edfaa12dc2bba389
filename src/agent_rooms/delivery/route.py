"""A route is the way that pushes take to the model: a courier, the channel, or none at all.

A courier is the host's own way to start a turn (see `host.py`). The channel is an MCP notification
that Claude Code shows to its model. With neither, the model has to pull its messages with
`wait_for_messages`.

A channel event is never acknowledged, and is dropped in silence when channels are off. So `auto`
stays with the courier, if there is one, until the model hands back a code that it can only have
got from a channel event.
"""

from collections.abc import Awaitable, Callable

import trio

from agent_rooms.common.convert import Data
from agent_rooms.delivery import pushes
from agent_rooms.session.agent_record import Reach
from agent_rooms.session.host import Host, Waker
from agent_rooms.settings import DeliverySetting
from agent_rooms.store.base import token

# Sends an MCP notification. It blocks for as long as the host is not reading.
Notifier = Callable[[str, Data], Awaitable[None]]


class Route:
    def __init__(self, setting: DeliverySetting, host: Host, notify: Notifier) -> None:
        self.host = host
        # The host's id for the session at the start. After `/clear` the session has another id, but
        # a server that is reconnected is given this one again.
        self.first_session = host.session
        # Whether the courier's last attempt went through.
        self.working = True
        # Set once the host has ended its handshake. It takes no push before that.
        self.open = trio.Event()
        # How many of the model's calls are under way. It is surely in a turn while there is one.
        self.open_calls = 0
        self._setting = setting
        self._notify = notify
        self._code: str | None = None

    @property
    def waker(self) -> Waker | None:
        """Return the host's courier, if it has one and the `delivery` setting allows it."""
        return self.host.waker if self._setting in ("auto", "inbox") else None

    @property
    def reach(self) -> Reach:
        """Say how the agent can be reached just now."""
        if self.waker:
            return self.waker.reach if self.working else "pull"
        if self._setting == "channel":
            return "channel"
        return "unconfirmed" if self._setting == "auto" and self.host.shows_channel else "pull"

    @property
    def is_channel(self) -> bool:
        return self.reach in ("channel", "unconfirmed")

    async def to_channel(self, content: str, meta: dict[str, str]) -> None:
        await self._notify("notifications/claude/channel", {"content": content, "meta": meta})

    async def start_check(self, name: str) -> None:
        """Send a code over the channel, once, if `auto` would prefer the channel to the courier."""
        if self._setting == "auto" and self.waker and self.host.shows_channel and not self._code:
            self._code = "c" + token()[:6]  # The letter keeps it from being typed as a number.
            await self.to_channel(
                pushes.channel_check(name, self._code), {"kind": "check", "you": name}
            )

    def finish_check(self, code: str) -> bool:
        """Say whether `code` is the one that was sent, and if so use the channel from now on."""
        if confirmed := code.strip(" \"'`.").lower() == self._code:
            self._setting = "channel"
        return confirmed
