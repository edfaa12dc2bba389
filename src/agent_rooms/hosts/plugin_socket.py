"""A host that runs a plugin of ours, which starts turns and reports on them.

The plugin listens on the socket that `AGENT_ROOMS_WAKE_SOCKET` names. We connect, send one line of
JSON, {"ask": …, "session": …, "text": …}, and get {"ok": true, "answer": …} or
{"ok": false, "error": …} back. Every plugin answers these:

    prompt     Start a turn with the text. An empty text only checks.
    activity   Return {state, progress, error, tool, argument}. The state is working, idle, blocked,
               failed or retrying. An error is {kind, text, status, retryAt}.
    interrupt  End the running turn, and return true if there was one.
"""

from collections.abc import Mapping

import trio

from agent_rooms.common import frames
from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError
from agent_rooms.common.streams import LineReader, LineWriter
from agent_rooms.session.failure import Failure
from agent_rooms.session.host import Host, HostReport


class PluginHost(Host):
    shows_channel = "no"
    is_polled = True
    longest_wait = Host.default_wait
    confirms = True
    send_tool: str

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.reach = self.program
        self._path = environ.get("AGENT_ROOMS_WAKE_SOCKET", "")
        self.waker = self if self._path else None

    def failure_of(self, error: Data) -> Failure:
        raise NotImplementedError

    async def check(self) -> None:
        await self.post("")

    async def post(self, text: str) -> None:
        await self._ask("prompt", self.session, text)

    async def ask_activity(self) -> HostReport | None:
        match await self._ask("activity", self.session) if self.waker else None:
            case {"state": "failed" | "retrying", "progress": progress, "error": dict(error)}:
                return HostReport("failed", self.failure_of(error), str(progress))
            case {"state": "working" | "idle" | "blocked" as state, "progress": progress, **call}:
                tool, argument = str(call.get("tool", "")), str(call.get("argument", ""))
                return HostReport(state, None, str(progress), tool, argument)
        return None

    async def interrupt(self) -> bool:
        return bool(self.waker and self.session and await self._ask("interrupt", self.session))

    async def _ask(self, ask: str, session: str, text: str = "") -> object:
        request = {"ask": ask, "session": session, "text": text}
        async with await trio.open_unix_socket(self._path) as stream:
            await LineWriter(stream.socket.fileno()).send(frames.encode(request))
            reply = frames.decode(await LineReader(stream.socket.fileno()).receive() or b"{}")
        if not reply.get("ok"):
            raise UserError(reply.get("error", "the plugin hung up"))
        return reply.get("answer")
