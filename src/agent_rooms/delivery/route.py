"""How pushes reach the model: through a waker, on the channel, or not at all.

A waker is the host's own way to start a turn (see `session/host.py`). The channel is an MCP
notification that Claude Code shows to its model. With neither, the model must call
`wait_for_messages`.

Channel events are never acknowledged, and are silently dropped when channels are off. So `auto`
uses the waker, if there is one, until the model returns a code that was sent on the channel. An
unknown host gets the events too, but senders are told that it is pull only.
"""

from collections.abc import Awaitable, Callable

import trio

from agent_rooms.common.convert import Data
from agent_rooms.delivery import pushes
from agent_rooms.session.agent_record import Reach
from agent_rooms.session.host import Host, Waker
from agent_rooms.settings import DeliverySetting
from agent_rooms.store.base import token

# Sends an MCP notification. Blocks while the host is not reading.
Notifier = Callable[[str, Data], Awaitable[None]]


class Route:
    def __init__(self, setting: DeliverySetting, host: Host, notify: Notifier) -> None:
        self.host = host
        # `/clear` changes the session id, but a reconnected server is given this one again.
        self.first_session = host.session
        # Whether the waker's last attempt succeeded.
        self.working = True
        # Set after the MCP handshake. The host accepts no push before that.
        self.open = trio.Event()
        # Tool calls in progress. While there is one, the model is certainly in a turn.
        self.open_calls = 0
        # The setting is shared by all hosts, but one that has no channel still uses its waker.
        self._setting = "auto" if setting == "channel" and host.shows_channel == "no" else setting
        self._notify = notify
        self._code: str | None = None

    @property
    def waker(self) -> Waker | None:
        return self.host.waker if self._setting in ("auto", "inbox") else None

    @property
    def reach(self) -> Reach:
        if self.waker:
            return self.waker.reach if self.working else "pull"
        if self._setting == "channel":
            return "channel"
        is_likely = self.is_channel and self.host.shows_channel == "perhaps"
        return "unconfirmed" if is_likely else "pull"

    @property
    def is_channel(self) -> bool:
        may_work = self._setting == "auto" and not self.waker and self.host.shows_channel != "no"
        return may_work or self._setting == "channel"

    @property
    def is_unconfirmed(self) -> bool:
        return self.is_channel and self._setting == "auto"

    async def to_channel(self, content: str, meta: dict[str, str]) -> None:
        await self._notify("notifications/claude/channel", {"content": content, "meta": meta})

    async def start_check(self, name: str) -> None:
        """Send a code on the channel, once, if `auto` could switch to it from the waker."""
        could_switch = self._setting == "auto" and self.host.shows_channel != "no"
        if could_switch and self.waker and not self._code:
            self._code = "c" + token()[:6]  # The letter keeps it from being typed as a number.
            await self.to_channel(
                pushes.channel_check(name, self._code), {"kind": "check", "you": name}
            )

    def finish_check(self, code: str) -> bool:
        """If `code` is the one that was sent, switch to the channel and return True."""
        if confirmed := code.strip(" \"'`.").lower() == self._code:
            self._setting = "channel"
        return confirmed
