"""The switchboard is the `Service` that the MCP server offers. It hands each call to a toolbox.

Nearly every host starts a server for each session, and then there is one toolbox, which gets every
call. OpenCode 2 has all of a folder's sessions share a server. There, each session gets a toolbox
of its own at its first call, and so its own name, and keeps it until its window is closed. A
subagent's calls go to the toolbox of its main session.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Literal

import trio
from attrs import Factory, define

from agent_rooms.common.convert import Data
from agent_rooms.delivery.route import Notifier
from agent_rooms.hosts.known import recognise, shares_a_server
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.server import guide
from agent_rooms.server.toolbox import Toolbox
from agent_rooms.session.host import Caller, Host
from agent_rooms.settings import Settings

# A shared server has these from the first window, so they say nothing about any one session.
_OF_ONE_WINDOW = (
    *("AGENT_ROOMS_NAME", "AGENT_ROOMS_JOIN", "AGENT_ROOMS_RESUMED"),
    *("TMUX", "TMUX_PANE", "CLAUDE_PROJECT_DIR"),
)

_toolbox_of_this_task: ContextVar[Toolbox] = ContextVar("toolbox")


@define
class _Line:
    """A line is one session's toolbox in a shared server."""

    toolbox: Toolbox
    open_calls: int = 0
    # Set when a call begins or ends.
    called: trio.Event = Factory(trio.Event)

    async def until_deserted(self, *, was_deserted: bool) -> None:
        """Return once the user has left the session, and it has no call open.

        If the host knows of no window, it is asked again at the next call.
        """
        while True:
            await self.called.wait()
            self.called = trio.Event()
            is_deserted = await self.toolbox.host.until_deserted(was_deserted=was_deserted)
            if is_deserted and not self.open_calls:
                return


class SessionRouter:
    def __init__(
        self,
        hub: HubClient,
        settings: Settings,
        environ: Mapping[str, str],
        notify: Notifier,
        nursery: trio.Nursery,
    ) -> None:
        self._hub = hub
        self._settings = settings
        self._environ = environ
        self._notify = notify
        self._nursery = nursery
        # In a shared server this one never gets a call. It only follows the hub.
        self._first = Toolbox(hub, settings, environ, notify, nursery)
        self._client = ""
        # The host that is asked who makes each call.
        self._host = Host()
        self._is_shared = False
        self._lines: dict[str, _Line] = {}
        # The sessions whose windows have closed. A subagent of one may still make a call.
        self._deserted: set[str] = set()
        self._turn = trio.StrictFIFOLock()

    async def greet(self, client: str, version: str = "") -> str:
        self._client, self._is_shared = client, shares_a_server(client, version)
        if self._is_shared:
            self._environ = {k: v for k, v in self._environ.items() if k not in _OF_ONE_WINDOW}
            self._host = recognise(client, self._environ)
            return guide.instructions([])
        instructions = await self._first.greet(client)
        self._host = self._first.host
        return instructions

    def outdated(self) -> None:
        self._first.outdated()

    def ready(self) -> None:
        self._first.ready()

    async def named(self) -> None:
        await self._first.named()

    def listing(self) -> list[Data]:
        return self._first.listing()

    def caller(self, tool: str) -> Literal["model", "hook"] | None:
        return self._first.caller(tool)

    async def call(self, tool: str, arguments: Data, meta: Data) -> tuple[str, bool]:
        if not self._host.names_callers:
            return await self._put_through(self._first, tool, arguments, meta, None)
        arguments = dict(arguments)
        async with self._turn:  # Calls keep their order, and two make only one line.
            caller = await self._host.take_caller(arguments, meta)
            line = await self._line_of(caller.session if caller else "")
        if line is None:
            return await self._put_through(self._first, tool, arguments, meta, caller)
        line.open_calls += 1
        line.called.set()
        try:
            return await self._put_through(line.toolbox, tool, arguments, meta, caller)
        finally:
            line.open_calls -= 1
            line.called.set()

    def call_cancelled(self) -> None:
        if toolbox := _toolbox_of_this_task.get(None):
            toolbox.call_cancelled()

    @staticmethod
    async def _put_through(
        toolbox: Toolbox, tool: str, arguments: Data, meta: Data, caller: Caller | None
    ) -> tuple[str, bool]:
        _toolbox_of_this_task.set(toolbox)
        return await toolbox.call(tool, arguments, meta, caller)

    async def _line_of(self, session: str) -> _Line | None:
        """Return a session's line, opened if need be, or None if the server is not shared."""
        if self._is_shared and session not in self._lines:
            await self._nursery.start(self._keep_line, session)
        return self._lines.get(session)

    async def _keep_line(self, session: str, task_status: trio.TaskStatus[None]) -> None:
        """Run a session's toolbox until the session is deserted. Its end frees the name."""
        async with trio.open_nursery() as nursery:
            toolbox = Toolbox(self._hub, self._settings, self._environ, self._notify, nursery)
            await toolbox.greet(self._client)
            line = self._lines[session] = _Line(toolbox)
            try:
                task_status.started()
                await line.until_deserted(was_deserted=session in self._deserted)
            finally:
                del self._lines[session]
            self._deserted.add(session)
            nursery.cancel_scope.cancel()
