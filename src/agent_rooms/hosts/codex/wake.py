"""Wakes a Codex thread, and follows its turns, through Codex's daemon."""

import os
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

import trio

from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError
from agent_rooms.hosts.codex import rollout
from agent_rooms.hosts.codex.daemon import Daemon, RefusedError, connect
from agent_rooms.hosts.codex.failures import failure_of
from agent_rooms.session.agent_record import Reach
from agent_rooms.session.host import Host, HostReport
from agent_rooms.usage.requests import Reading

if TYPE_CHECKING:
    from agent_rooms.hosts.codex.usage import RolloutUsage


class Codex(Host):
    """Acts as its own waker, because it learns the thread's id from tool calls."""

    program = "codex"
    shows_channel = "no"
    is_polled = True
    reports_usage = True
    longest_wait = 290.0  # Codex's `tool_timeout_sec` is 300 by default.
    reach: Reach = "codex"
    confirms = True
    send_tool = "mcp__agent_rooms__send_message"

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.waker = self
        folder = environ.get("CODEX_HOME") or f"{environ.get('HOME', '')}/.codex"
        self._socket = f"{folder}/app-server-control/app-server-control.sock"
        self._folder = folder
        # The parent of each loaded thread, so that a poll need not read the unrelated ones.
        self._parents: dict[str, str | None] = {}

    def called(self, meta: Data) -> str:
        self.session = str(meta.get("threadId") or self.session)  # Each thread has its own server.
        return ""

    async def check(self) -> None:
        async with self._connect() as daemon:
            await daemon.require_a_window()
            if self.session not in (await daemon.call("thread/loaded/list")).get("data", ()):
                raise UserError("this thread is not known to run in Codex's daemon")

    async def post(self, text: str) -> None:
        """Send `text` as tool output, so that the model does not mistake it for its user's."""
        output = {"namespace": "mcp__agent_rooms", "name": "wait_for_messages", "output": text}
        async with self._connect() as daemon:
            await daemon.require_a_window()
            await daemon.call("turn/start", threadId=self.session, input=[], toolOutput=output)

    async def ask_activity(self) -> HostReport | None:
        """None of these requests subscribes to a thread, which would keep it loaded."""
        async with self._connect() as daemon:
            thread = (await daemon.call("thread/read", threadId=self.session))["thread"]
            turn: Data = next(iter(await self._latest_turns(daemon, self.session, 1)), {})
            status = thread["status"]["type"]
            progress = f"{turn['id']} {status}" if turn else ""
            if status == "idle":
                return HostReport("idle", progress=progress)
            # The status changes before the turn's error is stored.
            if status == "systemError" and turn.get("status") != "inProgress":
                return HostReport("failed", failure_of(turn), progress)
            if status not in ("active", "systemError"):
                return None
            threads = await self._with_subagents(daemon, thread)
            # Every flag means waiting for an approval or an answer.
            if any(each["status"].get("activeFlags") for each in threads):
                return HostReport("blocked", progress=progress)
            paths = [each["path"] for each in threads if each.get("path")]
            return await trio.to_thread.run_sync(rollout.working_report, progress, paths)

    @cached_property
    def _usage(self) -> "RolloutUsage":
        from agent_rooms.hosts.codex.usage import RolloutUsage  # An unused session never needs it.

        return RolloutUsage(self._folder)

    async def read_usage(self, position: Data) -> Reading:
        return await trio.to_thread.run_sync(self._usage.read, position, self.session)

    async def interrupt(self) -> bool:
        """A subagent's turn outlives its parent's, so each is interrupted."""
        if not self.session:
            return False
        async with self._connect() as daemon:
            thread = (await daemon.call("thread/read", threadId=self.session))["thread"]
            threads = await self._with_subagents(daemon, thread)
            active = (each["id"] for each in threads if each["status"]["type"] == "active")
            ended = [await self._end_turn(daemon, id) for id in active]
            return any(ended)

    async def _end_turn(self, daemon: Daemon, thread: str) -> bool:
        # A review is listed as two running turns, and only one of them can be interrupted.
        turns = await self._latest_turns(daemon, thread, 2)
        for running in (turn["id"] for turn in turns if turn["status"] == "inProgress"):
            with suppress(RefusedError):
                await daemon.call("turn/interrupt", threadId=thread, turnId=running)
                return True
        return False

    def _connect(self) -> AbstractAsyncContextManager[Daemon]:
        return connect(os.path.realpath(self._socket))

    async def _latest_turns(self, daemon: Daemon, thread: str, limit: int) -> list[Data]:
        with suppress(RefusedError):  # A thread that is not saved has no list of turns.
            listed = await daemon.call(
                "thread/turns/list", threadId=thread, limit=limit, itemsView="notLoaded"
            )
            return list(listed["data"])
        return []

    async def _with_subagents(self, daemon: Daemon, thread: Data) -> list[Data]:
        """Return `thread`, and then the loaded threads that descend from it."""

        async def read(id: str) -> Data:
            with suppress(RefusedError):  # It has just been unloaded.
                return dict((await daemon.call("thread/read", threadId=id))["thread"])
            return {}

        known = self._parents
        self._parents = {
            id: known[id] if id in known else (await read(id)).get("parentThreadId")
            for id in (await daemon.call("thread/loaded/list"))["data"]
        }
        family = [thread]
        for member in family:
            children = [id for id, parent in self._parents.items() if parent == member["id"]]
            family += filter(None, [await read(id) for id in children])
        return family


HOST = Codex
