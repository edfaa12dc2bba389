"""A connection to Codex's daemon: JSON-RPC over a WebSocket, on a Unix socket."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

import trio
from attrs import frozen

from agent_rooms import __version__
from agent_rooms.common import frames
from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError
from agent_rooms.session.host import HostBusyError

if TYPE_CHECKING:
    from trio_websocket import WebSocketConnection

_CLIENT = {"name": "agent-rooms", "version": __version__}
# The first is the answer to `turn/start` during a `/review` or a manual compaction.
_BUSY = ("ActiveTurnNotSteerable", "Server overloaded")


class RefusedError(UserError):
    """The daemon answered a request with an error."""


@frozen
class Daemon:
    _link: "WebSocketConnection"
    _path: str

    async def call(self, method: str, **params: object) -> Data:
        request = {"id": method, "method": method, "params": params}
        await self._link.send_message(frames.encode(request).decode())
        while "method" in (reply := frames.parse(str(await self._link.get_message()))):
            pass  # Skip the daemon's own notifications and requests.
        if "error" in reply:
            text = f"Codex's daemon: {reply['error']}"
            raise HostBusyError(text) if any(each in text for each in _BUSY) else RefusedError(text)
        return dict(reply["result"])

    async def require_a_window(self) -> None:
        if await trio.to_thread.run_sync(_all_windows_closed, self._path):
            raise UserError("every Codex window has been closed")


@asynccontextmanager
async def connect(path: str) -> AsyncIterator[Daemon]:
    """Raises only `OSError` and `UserError`, whatever the daemon sends."""
    import trio_websocket  # It is slow to import, and an unused session never needs it.

    stream = await trio.open_unix_socket(path)
    try:
        async with stream, trio.open_nursery() as nursery:
            link = await trio_websocket.wrap_client_stream(nursery, stream, "localhost", "/")
            daemon = Daemon(link, path)
            await daemon.call("initialize", clientInfo=_CLIENT)
            await link.send_message('{"method": "initialized"}')
            yield daemon
            nursery.cancel_scope.cancel()
    except ExceptionGroup as group:
        if isinstance(error := group.exceptions[0], UserError):
            raise error from None
        raise UserError(f"Codex's daemon: {error!r}") from group


def _all_windows_closed(path: str) -> bool:
    """Count the daemon's sockets, since it does not report which windows are connected.

    A thread outlives its window. The daemon is an ancestor of this process: if its only two sockets
    at `path` are its listener and our connection, no window is open.
    """
    import psutil

    with suppress(psutil.Error):
        for process in psutil.Process().parents():
            if "codex" in process.name():
                return sum(str(one.laddr) == path for one in process.net_connections("unix")) == 2
    return False
