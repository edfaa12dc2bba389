"""A minimal MCP host that runs a real server, for the demo, the tests and the scripts."""

import itertools
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import trio
from attrs import frozen

from agent_rooms.common.convert import Data
from agent_rooms.common.streams import LineReader, LineWriter

T = TypeVar("T")

PROGRAM = (sys.executable, "-m", "agent_rooms")
# Scratch environments inherit only these. `PYTHONWARNINGS` carries a test run's warnings-as-errors
# into subprocesses, which pytest's filter does not reach.
_INHERITED = ("PATH", "PYTHONPATH", "PYTHONWARNINGS")


class ServerGone(Exception):
    """The server's stdout has ended."""


@frozen
class Push:
    """A channel notification from the server."""

    content: str
    meta: dict[str, str]
    # When it was read, on the `time.perf_counter` clock.
    arrived: float


@frozen
class Result:
    text: str
    is_error: bool


def scratch_environment(home: Path, **settings: object) -> dict[str, str]:
    """Return an environment that shares nothing with the user's own rooms or session.

    Each of `settings` becomes a variable, so `notify="all"` sets `AGENT_ROOMS_NOTIFY`.
    """
    environment = {"HOME": str(home), "AGENT_ROOMS_DIR": str(home / "base")}
    environment |= {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return environment | {f"AGENT_ROOMS_{k.upper()}": str(v) for k, v in settings.items()}


class Driver:
    """The host's end of one server's stdin and stdout. `open_driver` makes one."""

    def __init__(self, process: trio.Process, stdin: socket.socket, stdout: socket.socket) -> None:
        self.process = process
        self.stdin = stdin
        self.stdout = stdout
        self.pushes: list[Push] = []
        self.replies: dict[object, Data] = {}
        self.gone = False
        self._writer = LineWriter(stdin.fileno())
        self._ids = itertools.count(1)
        self._changed = trio.Event()
        self._reading = trio.Event()
        self._reading.set()

    async def write(self, line: bytes) -> None:
        try:
            await self._writer.send(line + b"\n")
        except OSError:
            raise ServerGone from None

    async def notify(self, method: str, **params: object) -> None:
        await self.write(
            json.dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode()
        )

    async def begin(self, method: str, params: Data) -> int:
        """Send a request without waiting, and return its id for `reply_to`."""
        request_id = next(self._ids)
        request = {"method": method, "params": params, "jsonrpc": "2.0", "id": request_id}
        await self.write(json.dumps(request).encode())
        return request_id

    async def reply_to(self, request_id: object) -> Data:
        return await self.until(lambda: self.replies.pop(request_id, None))

    async def request(self, method: str, **params: object) -> Data:
        return await self.reply_to(await self.begin(method, params))

    async def initialize(self, name: str = "agent-rooms-demo") -> Data:
        client = {"name": name, "version": "0"}
        reply = await self.request(
            "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client
        )
        await self.notify("notifications/initialized")
        return reply

    async def attempt(self, tool: str, /, **arguments: Any) -> Result:
        reply = await self.request("tools/call", name=tool, arguments=arguments)
        if "error" in reply:
            return Result(reply["error"]["message"], True)
        result = reply["result"]
        return Result(result["content"][0]["text"], bool(result.get("isError")))

    async def call(self, tool: str, /, **arguments: Any) -> str:
        result = await self.attempt(tool, **arguments)
        if result.is_error:
            raise RuntimeError(f"{tool} was refused: {result.text}")
        return result.text

    async def until(self, find: Callable[[], T | None]) -> T:
        """Call `find` after each line from the server, and return its first true result."""
        while not (found := find()):
            if self.gone:
                raise ServerGone
            await self._changed.wait()
        return found

    async def push_with(self, text: str) -> Push:
        return await self.until(lambda: next((p for p in self.pushes if text in p.content), None))

    def stall(self) -> None:
        """Stop reading stdout, as a suspended host does."""
        if self._reading.is_set():
            self._reading = trio.Event()

    def unstall(self) -> None:
        self._reading.set()

    async def keep_reading(self) -> None:
        reader = LineReader(self.stdout.fileno())
        while isinstance(line := await reader.receive(), bytes):
            if not self._reading.is_set():
                await self._reading.wait()
            arrived = time.perf_counter()
            with suppress(json.JSONDecodeError):  # A kill can cut the last line short.
                self._record(json.loads(line), arrived)
        self.gone = True
        self._changed.set()

    def _record(self, data: Data, arrived: float) -> None:
        if data.get("method") == "notifications/claude/channel":
            self.pushes.append(Push(data["params"]["content"], data["params"]["meta"], arrived))
        elif "method" not in data:
            self.replies[data.get("id")] = data
        self._changed.set()
        self._changed = trio.Event()


@asynccontextmanager
async def open_driver(
    environment: Mapping[str, str], command: Sequence[str] = (*PROGRAM, "serve")
) -> AsyncIterator[Driver]:
    """Start a server on socket pairs, as Claude Code does, and kill it afterwards."""
    (stdin, their_stdin), (stdout, their_stdout) = socket.socketpair(), socket.socketpair()
    with stdin, stdout:
        with their_stdin, their_stdout:
            process = await trio.lowlevel.open_process(
                command,
                stdin=their_stdin.fileno(),
                stdout=their_stdout.fileno(),
                stderr=subprocess.DEVNULL,
                env=environment,
                cwd=environment["HOME"],
                start_new_session=True,
            )
        try:
            stdin.setblocking(False)
            stdout.setblocking(False)
            host = Driver(process, stdin, stdout)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(host.keep_reading)
                yield host
                nursery.cancel_scope.cancel()
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()
