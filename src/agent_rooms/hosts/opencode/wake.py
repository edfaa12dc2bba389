"""Wakes an OpenCode session through the socket of our plugin, `agent-rooms.js`.

Version 1 runs one server per window, and version 2 one per folder.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress

import trio
from attrs import evolve

from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError, explain
from agent_rooms.hosts.opencode.failures import failure_of
from agent_rooms.hosts.opencode.version import is_version_2
from agent_rooms.hosts.opencode.windows import Windows
from agent_rooms.hosts.plugin_socket import PluginHost
from agent_rooms.session.failure import Failure
from agent_rooms.session.host import Caller
from agent_rooms.usage.requests import Reading

log = logging.getLogger(__name__)

# Version 2 names a call's session in `_meta`. In version 1, the plugin adds it as an argument.
_IN_META, _IN_ARGUMENTS = "ai.opencode/sessionID", "_session"
_ANSWER_SECONDS = 5
# How often to check whether a closed session's last turn has ended.
_ASK_EVERY_SECONDS = 0.5


class OpenCode(PluginHost):
    program = "opencode"
    reports_usage = True
    identifies_callers = True
    send_tool = "agent-rooms_send_message"

    def __init__(self, environ: Mapping[str, str]) -> None:
        super().__init__(environ)
        self._environ = environ
        # `start` names the conversation that it resumes, since version 1 then makes no call.
        self.session = environ.get("AGENT_ROOMS_RESUMED", "")
        self._callers: dict[str, Caller] = {}
        self._windows = Windows(environ)
        self._window_has_closed = False
        self._was_called = False

    def shares_its_server(self, version: str) -> bool:
        return is_version_2(version)

    def failure_of(self, error: Data) -> Failure:
        return failure_of(error)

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

    async def post(self, text: str) -> None:
        if self._window_has_closed and not await self._windows.have_open(self.session):
            raise UserError("the session's window has been closed")
        await super().post(text)

    async def read_usage(self, position: Data) -> Reading:
        from agent_rooms.hosts.opencode import usage  # An unused session never needs SQLite.

        if self._was_called and not self.session:
            raise UserError("its plugin is missing or off")
        # In version 1, every session of the window calls tools under the agent's name.
        others = dict.fromkeys(caller.session for caller in self._callers.values())
        mains = [*(other for other in others if other != self.session), self.session]
        reading = await trio.to_thread.run_sync(
            usage.read, self.program, self._environ, position, list(filter(None, mains))
        )
        # Until the first call, the session that `start` named may not exist.
        return reading if self._was_called else evolve(reading, problem="")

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


HOST = OpenCode
