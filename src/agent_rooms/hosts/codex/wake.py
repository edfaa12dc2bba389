"""Wakes a Codex thread through Codex's daemon, with JSON-RPC over a WebSocket."""

import os
from collections.abc import Mapping
from contextlib import suppress

import trio

from agent_rooms import __version__
from agent_rooms.common import frames
from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError
from agent_rooms.session.agent_record import Reach
from agent_rooms.session.host import Host, HostReport

_HELLO = {"clientInfo": {"name": "agent-rooms", "version": __version__}}


class Codex(Host):
    """Acts as its own waker, because it learns the thread's id from tool calls."""

    program = "codex"
    shows_channel = False
    is_polled = True
    longest_wait = 290.0  # Codex's `tool_timeout_sec` is 300 by default.
    reach: Reach = "codex"
    confirms = True
    send_tool = "mcp__agent_rooms__send_message"

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.waker = self
        folder = environ.get("CODEX_HOME") or f"{environ.get('HOME', '')}/.codex"
        self._socket = f"{folder}/app-server-control/app-server-control.sock"

    def called(self, meta: Data) -> str:
        self.session = str(meta.get("threadId") or self.session)  # Each thread has its own server.
        return ""

    async def check(self) -> None:
        if self.session not in (await self._request("thread/loaded/list")).get("data", ()):
            raise UserError("this thread is not known to run in Codex's daemon")

    async def post(self, text: str) -> None:
        """Send `text` as tool output, so that the model does not mistake it for its user's."""
        output = {"namespace": "mcp__agent_rooms", "name": "wait_for_messages", "output": text}
        await self._request("turn/start", threadId=self.session, input=[], toolOutput=output)

    async def ask_activity(self) -> HostReport | None:
        match await self._request("thread/read", threadId=self.session):
            case {"thread": {"status": {"type": "active", "activeFlags": [_, *_]}}}:
                return HostReport(
                    "blocked"
                )  # Every flag means waiting for an approval or an answer.
            case {"thread": {"status": {"type": "active"}}}:
                return HostReport("working")
            case {"thread": {"status": {"type": "idle"}}}:
                return HostReport("idle")
            case {"thread": {"status": {"type": "systemError"}}}:
                return HostReport("failed")
        return None

    async def interrupt(self) -> bool:
        if not (self.session and (report := await self.ask_activity()) and report.is_in_a_turn):
            return False
        turns = (await self._request("thread/turns/list", threadId=self.session)).get("data", ())
        running = [turn["id"] for turn in turns if turn.get("status") == "inProgress"]
        for turn in running:
            await self._request("turn/interrupt", threadId=self.session, turnId=turn)
        return bool(running)

    async def _request(self, method: str, **params: object) -> Data:
        import trio_websocket  # It is slow to import, and an unused session never needs it.

        async def call(method: str, params: Data) -> Data:
            request = {"id": method, "method": method, "params": params}
            await daemon.send_message(frames.encode(request).decode())
            while "method" in (reply := frames.parse(str(await daemon.get_message()))):
                pass  # Skip the daemon's own notifications and requests.
            if "error" in reply:
                raise UserError(reply["error"])
            return dict(reply["result"])

        stream = await trio.open_unix_socket(path := os.path.realpath(self._socket))
        try:
            async with stream, trio.open_nursery() as nursery:
                daemon = await trio_websocket.wrap_client_stream(nursery, stream, "localhost", "/")
                await call("initialize", _HELLO)
                await daemon.send_message('{"method": "initialized"}')
                is_to_wake = method in ("thread/loaded/list", "turn/start")
                if is_to_wake and await trio.to_thread.run_sync(_all_windows_closed, path):
                    raise UserError("every Codex window has been closed")
                result = await call(method, params)
                nursery.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise UserError(f"Codex's daemon: {group.exceptions[0]!r}") from group
        return result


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
