"""This module wakes an OpenCode session through the socket of our plugin, `agent-rooms.js`."""

from collections.abc import Mapping

import trio

from agent_rooms.agent.host import Host
from agent_rooms.core.agents.badge import Reach
from agent_rooms.core.errors import Refusal
from agent_rooms.core.wire import frames
from agent_rooms.streams import LineReader, LineWriter


class OpenCode(Host):
    """An OpenCode session. It is its own courier, if the plugin has given it a socket."""

    program = "opencode"
    shows_channel = False
    longest_wait = Host.default_wait
    reach: Reach = "opencode"
    confirms = True
    send_tool = "agent-rooms_send_message"

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._path = environ.get("AGENT_ROOMS_WAKE_SOCKET", "")
        self.courier = self if self._path else None

    async def check(self) -> None:
        await self.post("")  # For an empty text, the plugin answers without starting a turn.

    async def post(self, text: str) -> None:
        async with await trio.open_unix_socket(self._path) as stream:
            await LineWriter(stream.socket.fileno()).send(frames.encode({"text": text}))
            reply = frames.decode(await LineReader(stream.socket.fileno()).receive() or b"{}")
        if not reply.get("ok"):
            raise Refusal(reply.get("error", "the plugin hung up"))
