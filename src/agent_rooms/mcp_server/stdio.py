"""The SDK's two streams, over stdin and stdout.

The SDK's own transport reads in a thread, which is slow and cannot be cancelled, and
it holds a line of any length. This one is bounded, and answers every bad line.
"""

import json
import re
from collections.abc import Callable
from typing import NoReturn, Self

import trio
from mcp import types
from mcp.shared.message import SessionMessage

from agent_rooms.core import frames
from agent_rooms.core.convert import Data
from agent_rooms.core.errors import Refusal
from agent_rooms.core.text import MAX_TEXT, well_formed
from agent_rooms.wire import LineReader, LineWriter

# Past this many unanswered requests we stop reading, so a host that never reads costs no memory.
_MAX_IN_FLIGHT = 256
# After stdin ends, how long requests that were already piped in have to finish.
LAST_CALLS = 0.5

_ID = r'"id"\s*:\s*(-?\d{1,18}|"[ !#-\[\]-~]*")'
_SCALAR_FIELD = r'"\w+"\s*:\s*"[^"\\]*"'
_ID_FIRST = re.compile(rf"\s*\{{\s*(?:{_SCALAR_FIELD}\s*,\s*)*{_ID}")
_ID_LAST = re.compile(rf"{_ID}(?:\s*,\s*{_SCALAR_FIELD})*\s*\}}\s*$")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class Stdio:
    """Both the read stream and the write stream. `leave` ends the process."""

    def __init__(self, stdin: int, stdout: int, leave: Callable[[], NoReturn]) -> None:
        self._reader = LineReader(stdin)
        self._writer = LineWriter(stdout)
        self._leave = leave
        self._in_flight: set[int | str] = set()
        self._answered = trio.lowlevel.ParkingLot()

    async def receive(self) -> SessionMessage:
        while True:
            await self._wait_until_fewer_than(_MAX_IN_FLIGHT)
            line = await self._reader.receive()
            if line is None:
                with trio.move_on_after(LAST_CALLS):
                    await self._wait_until_fewer_than(1)
                self._leave()
            try:
                message = _parse(line)
            except Refusal as refusal:
                await self.write(frames.encode(_refusal_for(line, refusal)))
                continue
            if isinstance(message, types.JSONRPCRequest):
                self._in_flight.add(message.id)
            elif getattr(message, "method", "") == "notifications/cancelled":
                self._settle((getattr(message, "params", None) or {}).get("requestId"))
            return SessionMessage(message)

    async def send(self, item: SessionMessage, /) -> None:
        text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        await self.write(frames.escape(text).encode() + b"\n")
        if isinstance(item.message, types.JSONRPCResponse | types.JSONRPCError):
            self._settle(item.message.id)

    async def write(self, line: bytes) -> None:
        try:
            await self._writer.send(line)
        except OSError:
            self._leave()

    def _settle(self, request_id: object) -> None:
        if isinstance(request_id, int | str):
            self._in_flight.discard(request_id)
            self._answered.unpark_all()

    async def _wait_until_fewer_than(self, requests: int) -> None:
        while len(self._in_flight) >= requests:
            await self._answered.park()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        return await self.receive()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """The descriptors stay open until the process ends."""


def _parse(line: frames.Line) -> types.JSONRPCMessage:
    text = frames.text_of(line)
    data = frames.parse(text)
    if _ESCAPED_SURROGATE.search(text):  # The SDK can neither take nor write a lone one.
        data = json.loads(well_formed(json.dumps(data, ensure_ascii=False)))
    try:
        if "id" in data and "method" in data:
            return types.JSONRPCRequest.model_validate(data, by_name=False)
        return types.jsonrpc_message_adapter.validate_python(data, by_name=False)
    except ValueError:
        raise Refusal("Not a JSON-RPC 2.0 message.") from None


def _refusal_for(line: frames.Line, refusal: Refusal) -> Data:
    """The answer to a line that was not parsed. Its id is at one end or the other."""
    ends = (line.head, line.tail) if isinstance(line, frames.Overlong) else (line, line)
    head, tail = ends[0][:256].decode("ascii", "replace"), ends[1][-256:].decode("ascii", "replace")
    found = _ID_FIRST.match(head) or _ID_LAST.search(tail)
    typed = found[1] if found else ""
    request_id = None if not typed else typed[1:-1] if typed.startswith('"') else int(typed)
    answer: Data = {"jsonrpc": "2.0", "id": request_id}
    if isinstance(line, frames.Overlong) and found and "tools/call" in head + tail:
        text = f"{refusal} The limit for a message's text is {MAX_TEXT:,} characters."
        return answer | {"result": {"content": [{"type": "text", "text": text}], "isError": True}}
    code = types.INVALID_REQUEST if found else types.PARSE_ERROR
    return answer | {"error": {"code": code, "message": str(refusal)}}
