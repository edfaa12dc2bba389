"""Routes each tool call to its session's toolbox.

Most hosts start one server per session, so there is one toolbox. OpenCode 2 shares a server among a
folder's sessions. There, each session gets its own toolbox, and so its own name, from its first
call until its window closes. A subagent uses its main session's toolbox.
"""

from collections.abc import Mapping
from functools import partial
from typing import Literal

import trio
from attrs import Factory, define

from agent_rooms.common.convert import Data
from agent_rooms.delivery.route import Notifier
from agent_rooms.hosts.known import recognise
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.server import guide
from agent_rooms.server.tool import describe
from agent_rooms.server.toolbox import HOOK, TOOLS, Toolbox
from agent_rooms.session.host import Host
from agent_rooms.settings import Settings

# A shared server inherits these from the first window, so they are wrong for other sessions.
_WINDOW_VARIABLES = (
    *("AGENT_ROOMS_NAME", "AGENT_ROOMS_JOIN", "AGENT_ROOMS_RESUMED"),
    *("TMUX", "TMUX_PANE", "CLAUDE_PROJECT_DIR"),
)


@define
class _Entry:
    """One session's toolbox in a shared server."""

    toolbox: Toolbox
    open_calls: int = 0
    # Set when a call begins or ends.
    called: trio.Event = Factory(trio.Event)

    async def until_closed(self, *, was_closed: bool) -> None:
        """Return once the session's window has closed and it has no call open.

        If the host knows of no window, it is asked again at the next call.
        """
        while True:
            await self.called.wait()
            self.called = trio.Event()
            is_closed = await self.toolbox.host.until_user_leaves(has_left_before=was_closed)
            if is_closed and not self.open_calls:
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
        self._new_toolbox = partial(Toolbox, hub, settings, notify=notify)
        self._environ = environ
        self._nursery = nursery
        # In a shared server, this one gets no calls and only follows the hub.
        self._first = self._new_toolbox(environ, nursery=nursery)
        self._client = ""
        self._host = Host()
        self._is_shared = False
        self._entries: dict[str, _Entry] = {}
        # Sessions whose windows have closed. Their subagents may still make calls.
        self._closed: set[str] = set()
        self._lock = trio.StrictFIFOLock()

    async def greet(self, client: str, version: str) -> str:
        self._client = client
        self._is_shared = recognise(client, self._environ).shares_its_server(version)
        if self._is_shared:
            self._environ = {k: v for k, v in self._environ.items() if k not in _WINDOW_VARIABLES}
            self._host = recognise(client, self._environ)
            return guide.instructions()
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
        return [describe(name, tool) for name, tool in TOOLS.items()]

    def caller(self, tool: str) -> Literal["model", "hook"] | None:
        return "model" if tool in TOOLS else "hook" if tool == HOOK else None

    async def call(self, tool: str, arguments: Data, meta: Data) -> tuple[str, bool]:
        if not self._host.identifies_callers:
            return await self._first.call(tool, arguments, meta)
        arguments = dict(arguments)
        async with self._lock:  # Keeps calls in order, and prevents duplicate toolboxes.
            caller = await self._host.take_caller(arguments, meta)
            session = caller.session if caller else ""
            if self._is_shared and session not in self._entries:
                await self._nursery.start(self._run_toolbox, session)
            entry = self._entries.get(session)
        if entry is None:
            return await self._first.call(tool, arguments, meta, caller)
        entry.open_calls += 1
        entry.called.set()
        try:
            return await entry.toolbox.call(tool, arguments, meta, caller)
        finally:
            entry.open_calls -= 1
            entry.called.set()

    def call_cancelled(self) -> None:
        Toolbox.call_cancelled()

    async def _run_toolbox(self, session: str, task_status: trio.TaskStatus[None]) -> None:
        """Run a session's toolbox until its window closes, which releases its name."""
        async with trio.open_nursery() as nursery:
            toolbox = self._new_toolbox(self._environ, nursery=nursery)
            await toolbox.greet(self._client)
            entry = self._entries[session] = _Entry(toolbox)
            try:
                task_status.started()
                await entry.until_closed(was_closed=session in self._closed)
            finally:
                del self._entries[session]
            self._closed.add(session)
            nursery.cancel_scope.cancel()
