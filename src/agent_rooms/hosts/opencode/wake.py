"""OpenCode, and the socket of our plugin in it. `agent-rooms.js` is the other end."""

from collections.abc import Mapping

import trio

from agent_rooms.agent.host import Host
from agent_rooms.core.agents.badge import Reach
from agent_rooms.core.errors import Refusal
from agent_rooms.core.wire import frames
from agent_rooms.streams import LineReader, LineWriter


class OpenCode(Host):
    shows_channel, longest_wait = False, Host.default_wait
    reach: Reach = "opencode"
    confirms, send_tool = True, "agent-rooms_send_message"

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._path = environ.get("AGENT_ROOMS_WAKE_SOCKET", "")
        self.courier = self if self._path else None

    async def check(self) -> None:
        await self.post("")

    async def post(self, text: str) -> None:
        async with await trio.open_unix_socket(self._path) as stream:
            await LineWriter(stream.socket.fileno()).send(frames.encode({"text": text}))
            reply = frames.decode(await LineReader(stream.socket.fileno()).receive() or b"{}")
        if not reply.get("ok"):
            raise Refusal(reply.get("error", "the plugin hung up"))
