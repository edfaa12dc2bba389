"""Wakes an OpenCode session through the socket of our plugin, `agent-rooms.js`.

Version 1 runs one server per window, and version 2 one per folder.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress

import trio
from attrs import evolve

from agent_rooms.common import frames
from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.streams import LineReader, LineWriter
from agent_rooms.hosts.opencode.failures import failure_of
from agent_rooms.hosts.opencode.windows import Windows
from agent_rooms.session.agent_record import Reach
from agent_rooms.session.host import Caller, Host, HostReport
from agent_rooms.usage.requests import Reading

log = logging.getLogger(__name__)

# Version 2 names a call's session in `_meta`. In version 1, the plugin adds it as an argument.
_IN_META, _IN_ARGUMENTS = "ai.opencode/sessionID", "_session"
_ANSWER_SECONDS = 5
# How often to check whether a closed session's last turn has ended.
_ASK_EVERY_SECONDS = 0.5


class OpenCode(Host):
    program = "opencode"
    shows_channel = False
    is_polled = True
    reports_usage = True
    identifies_callers = True
    longest_wait = Host.default_wait
    reach: Reach = "opencode"
    confirms = True
    send_tool = "agent-rooms_send_message"

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._path = environ.get("AGENT_ROOMS_WAKE_SOCKET", "")
        self.waker = self if self._path else None
        # `start` names the conversation that it resumes, since version 1 then makes no call.
        self.session = environ.get("AGENT_ROOMS_RESUMED", "")
        self._callers: dict[str, Caller] = {}
        self._windows = Windows(environ)
        self._window_has_closed = False
        self._was_called = False

    def called(self, meta: Data) -> str:
        self._was_called = True
        return ""

    async def take_caller(self, arguments: Data, meta: Data) -> Caller | None:
        added = arguments.pop(_IN_ARGUMENTS, None)
        session = meta.get(_IN_META) or added
        if not session or not isinstance(session, str):
            return None
        if self.waker and session not in self._callers:
            with trio.move_on_after(_ANSWER_SECONDS):
                try:
                    main = str(await self._ask("main", session) or session)
                    self._callers[session] = Caller(main, is_subagent=main != session)
                except (OSError, UserError) as error:
                    log.warning("cannot find the parent of %s: %s", session, explain(error))
        return self._callers.get(session, Caller(session))

    async def check(self) -> None:
        await self.post("")  # For an empty text, the plugin answers without starting a turn.

    async def post(self, text: str) -> None:
        if self._window_has_closed and not await self._windows.have_open(self.session):
            raise UserError("the session's window has been closed")
        await self._ask("prompt", self.session, text)

    async def ask_activity(self) -> HostReport | None:
        match await self._ask("activity", self.session) if self.waker else None:
            case {"state": "failed" | "retrying", "progress": progress, "error": dict(error)}:
                return HostReport("failed", failure_of(error), str(progress))
            case {"state": "working" | "idle" | "blocked" as state, "progress": progress, **call}:
                tool, argument = str(call.get("tool", "")), str(call.get("argument", ""))
                return HostReport(state, None, str(progress), tool, argument)
        return None

    async def read_usage(self, position: Data) -> Reading:
        from agent_rooms.hosts.opencode import usage  # An unused session never needs SQLite.

        if self._was_called and not self.session:
            raise UserError("its plugin is missing or off")
        # In version 1, every session of the window calls tools under the agent's name.
        others = dict.fromkeys(caller.session for caller in self._callers.values())
        mains = [*(other for other in others if other != self.session), self.session]
        reading = await trio.to_thread.run_sync(
            usage.read, self._environ, position, list(filter(None, mains))
        )
        # Until the first call, the session that `start` named may not exist.
        return reading if self._was_called else evolve(reading, problem="")

    async def interrupt(self) -> bool:
        return bool(self.waker and self.session and await self._ask("interrupt", self.session))

    async def until_user_leaves(self, *, has_left_before: bool) -> bool:
        """Return True once the session's last window has closed, and its last turn has ended.

        Return False if it was never seen in a window, as under `opencode run`.
        """

        def found() -> None:
            self._window_has_closed = False

        self._window_has_closed |= has_left_before
        while True:
            if await self._windows.follow(self.session, found):
                self._window_has_closed = True  # Loop, since another window may have opened it.
            elif not self._window_has_closed:
                return False
            elif await self._is_in_a_turn():
                await trio.sleep(_ASK_EVERY_SECONDS)
            else:
                return True

    async def _is_in_a_turn(self) -> bool:
        with trio.move_on_after(_ANSWER_SECONDS), suppress(OSError, UserError):
            match await self._ask("activity", self.session):
                case {"state": "working" | "blocked" | "retrying"}:
                    return True
        return False

    async def _ask(self, ask: str, session: str, text: str = "") -> object:
        request = {"ask": ask, "session": session, "text": text}
        async with await trio.open_unix_socket(self._path) as stream:
            await LineWriter(stream.socket.fileno()).send(frames.encode(request))
            reply = frames.decode(await LineReader(stream.socket.fileno()).receive() or b"{}")
        if not reply.get("ok"):
            raise UserError(reply.get("error", "the plugin hung up"))
        return reply.get("answer")
