"""MCP without the SDK: the handshake, the tool listing, batches and errors.

A test checks that these answers equal the SDK's. Tool calls go on to `Calls`.
"""

from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

import trio

from agent_rooms import __version__
from agent_rooms.common import frames
from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError
from agent_rooms.messages.names import did_you_mean, near
from agent_rooms.messages.quoting import brief
from agent_rooms.server import jsonrpc
from agent_rooms.server.calls import MAX_OPEN, Calls
from agent_rooms.server.jsonrpc import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, error
from agent_rooms.server.service import Service
from agent_rooms.server.stdio import Stdio, wait_for_hangup

# Protocol versions with a handshake. A host that asks for another is offered the last. We reject
# `server/discover`, its replacement in later versions, so that Claude Code falls back to
# `initialize`: it registers a channel only after that.
VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_HAS_BATCHES = "2025-03-26"
# This version omits an unreadable id from the response. Earlier ones send null.
_HAS_NO_NULL_ID = "2025-11-25"
# Seconds that pending calls get to finish after stdin closes.
_GRACE_PERIOD = 0.5
# Seconds for a host to finish starting, or for `claude mcp list` to run.
_PRELOAD_DELAY = 1.0

_CAPABILITIES = {"experimental": {"claude/channel": {}}, "tools": {"listChanged": False}}
_BAD_PARAMS = error(INVALID_PARAMS, "Invalid request parameters", data="")
_TOO_EARLY = error(INVALID_PARAMS, "Received request before initialization was complete", data="")


async def serve_mcp(stdio: Stdio, service: Service) -> NoReturn:
    """Serve until the host closes stdin or stdout, then exit."""

    async def exit_when_stdout_closes() -> None:
        await wait_for_hangup(stdio.stdout, reading=False)
        stdio.exit()

    async def exit_when_stdin_closes() -> None:
        """Exit when stdin closes, even if the loop below is stuck on a write to the host."""
        await wait_for_hangup(stdio.stdin, reading=True)
        await trio.sleep(2 * _GRACE_PERIOD)
        await calls.finish(_GRACE_PERIOD)
        stdio.exit()

    async def preload_sdk() -> None:
        """A named session will call a tool, and should not have to wait for the import."""
        await service.named()
        await trio.sleep(_PRELOAD_DELAY)
        calls.load_sdk(front.hello())

    async with trio.open_nursery() as nursery:
        calls = Calls(nursery, stdio, service)
        front = _Front(stdio, service, calls)
        nursery.start_soon(exit_when_stdout_closes)
        nursery.start_soon(exit_when_stdin_closes)
        nursery.start_soon(preload_sdk)
        while (line := await stdio.receive()) is not None:
            await front.handle_line(line)
        await calls.finish(_GRACE_PERIOD)
        stdio.exit()


class _Front:
    def __init__(self, stdio: Stdio, service: Service, calls: Calls) -> None:
        self._stdio, self._service, self._calls = stdio, service, calls
        self._version: str | None = None
        self._client = ""
        self._instructions: str | None = None
        self._ready = False

    async def handle_line(self, line: frames.Line) -> None:
        # A hook carries the user's prompt, of any size. Rejecting it would fail the turn.
        call = jsonrpc.call_from_overlong(line) if isinstance(line, frames.Overlong) else None
        if call and self._service.caller(call["params"]["name"]) == "hook":
            await self._handle(call, self._send)
            return
        try:
            parsed = jsonrpc.parse(line)
        except UserError as problem:
            await self._send(self._response(*jsonrpc.parse_failure(line, problem)))
            return
        is_batch = isinstance(parsed, list) and self._version == _HAS_BATCHES
        if not is_batch or not 0 < len(parsed) <= MAX_OPEN:
            await self._handle(parsed, self._send)
            return
        answers: list[Data | None] = []

        async def gather(answer: Data | None) -> None:
            answers.append(answer)
            if len(answers) == len(parsed) and any(answers):
                members = (frames.encode(each).rstrip() for each in answers if each)
                await self._stdio.write(b"[%b]\n" % b",".join(members))

        for message in parsed:
            await self._handle(message, gather)
            await trio.lowlevel.checkpoint()

    async def _handle(self, message: Any, send: Callable[[Data | None], Awaitable[None]]) -> None:
        """Handle one message, and call `send` exactly once: now, or when its tool call ends."""

        async def reply(answer: Data | None) -> None:
            await send(answer and self._response(jsonrpc.id_in(message), answer))

        if not jsonrpc.is_valid(message):
            await reply(error(INVALID_REQUEST, "Not a JSON-RPC 2.0 message."))
            return
        method, params = message.get("method"), message.get("params") or {}
        if method is None or "id" not in message:
            await self._handle_notification(method, params)
            await reply(None)
        elif answer := await self._answer(method, params):
            await reply(answer)
        else:
            await self._calls.begin(message, self.hello(), reply)

    def hello(self) -> Data:
        """Return the `initialize` parameters to replay to the SDK."""
        client = {"name": self._client, "version": ""}
        version = self._version or VERSIONS[-1]
        return {"protocolVersion": version, "capabilities": {}, "clientInfo": client}

    async def _handle_notification(self, method: str | None, params: Data) -> None:
        if method == "notifications/cancelled":
            self._calls.cancel(params.get("requestId"))
        elif method == "notifications/initialized" and not self._ready:
            self._ready = True
            await self._greet("", "")  # The SDK lets a host skip `initialize`.
            self._service.ready()

    async def _answer(self, method: str, params: Data) -> Data | None:
        """Return the answer to a request, or None for a valid tool call."""
        if method not in ("initialize", "ping", "tools/list", "tools/call"):
            return error(METHOD_NOT_FOUND, "Method not found", data=method)
        if not isinstance(params.get("_meta"), dict | None):
            return _BAD_PARAMS
        match method, params:
            case "ping", _:
                return {"result": {}}
            case "initialize", {
                "protocolVersion": str(version),
                "capabilities": dict(),
                "clientInfo": {"name": str(client), "version": str(client_version)},
            }:
                self._version = version if version in VERSIONS else VERSIONS[-1]
                result = {
                    "protocolVersion": self._version,
                    "capabilities": _CAPABILITIES,
                    "serverInfo": {"name": "agent-rooms", "version": __version__},
                    "instructions": await self._greet(client, client_version),
                }
                return {"result": result}
            case "tools/list" | "tools/call", _ if self._instructions is None:
                return _TOO_EARLY
            case "tools/list", _:
                return {"result": {"tools": self._service.listing()}}
            case "tools/call", {"name": str(tool)} if not self._service.caller(tool):
                hint = did_you_mean(near(tool, [each["name"] for each in self._service.listing()]))
                return error(INVALID_PARAMS, f"There is no tool {brief(tool, 40)}.{hint}")
            case "tools/call", {"name": str()} if isinstance(params.get("arguments"), dict | None):
                return None
        return _BAD_PARAMS

    async def _greet(self, client: str, version: str) -> str:
        if self._instructions is None:
            self._client, self._instructions = client, await self._service.greet(client, version)
        return self._instructions

    def _response(self, request_id: int | str | None, answer: Data) -> Data:
        if request_id is None and self._version == _HAS_NO_NULL_ID:
            return {"jsonrpc": "2.0", **answer}
        return {"jsonrpc": "2.0", "id": request_id, **answer}

    async def _send(self, answer: Data | None) -> None:
        if answer:
            await self._stdio.write(frames.encode(answer))
