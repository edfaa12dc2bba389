"""Which way messages take to the model: the channel, the inbox, or none (it must pull).

A channel event is never acknowledged, and is dropped in silence when channels are off. So `auto`
stays on the inbox, if there is one, until the model hands back a code that it can only have got
from a channel event.
"""

import secrets
from collections.abc import Awaitable, Callable

import trio

from agent_rooms.core import frames
from agent_rooms.core.badge import Reach
from agent_rooms.core.wake import Wake
from agent_rooms.core.words import pushes
from agent_rooms.mcp_server.inbox import Inbox
from agent_rooms.settings import Delivery
from agent_rooms.store.base import now

# Hosts that are known to show no channel events.
_PULL_HOSTS = ("codex", "gemini")


class Router:
    def __init__(self, setting: Delivery, write: Callable[[bytes], Awaitable[None]]) -> None:
        self._setting = setting
        self._write = write
        self.inbox: Inbox | None = None
        self.host = ""
        self._code: str | None = None
        self._confirmed = False
        self._switching = trio.Lock()

    @property
    def _inbox_in_use(self) -> Inbox | None:
        wanted = self._setting in ("auto", "inbox") and not self._confirmed
        return self.inbox if wanted and self.host == "claude-code" else None

    @property
    def reach(self) -> Reach:
        if inbox := self._inbox_in_use:
            return "inbox" if inbox.working else "pull"
        if self._confirmed or self._setting == "channel":
            return "channel"
        if self._setting == "auto" and not any(host in self.host.lower() for host in _PULL_HOSTS):
            return "unconfirmed"
        return "pull"

    async def deliver(self, wake: Wake) -> None:
        if inbox := self._inbox_in_use:
            await inbox.deliver(wake)
        elif self._setting in ("auto", "channel"):
            if self._switching.locked():
                async with self._switching:
                    pass
            await self._push(wake)

    async def start_check(self, name: str) -> None:
        if self._setting == "auto" and self._inbox_in_use and self._code is None:
            self._code = secrets.choice("abcdef") + secrets.token_hex(3)
            meta = {"kind": "check", "you": name}
            await self._notify(pushes.channel_check(name, self._code), meta)

    async def finish_check(self, code: str) -> bool:
        if code.strip(" \"'`.").lower() != self._code or self.inbox is None:
            return False
        async with self._switching:
            self._confirmed = True
            with trio.CancelScope(shield=True):
                for wake in await self.inbox.hand_over():
                    await self._push(wake)
        return True

    async def _push(self, wake: Wake) -> None:
        await self._notify(pushes.channel_content(wake, now()), pushes.channel_meta(wake))

    async def _notify(self, content: str, meta: dict[str, str]) -> None:
        params = {"content": content, "meta": meta}
        method = "notifications/claude/channel"
        await self._write(frames.encode({"jsonrpc": "2.0", "method": method, "params": params}))
