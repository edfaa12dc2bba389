"""Parsing and building JSON-RPC messages, as plain data."""

import json
import re
from typing import Any

from agent_rooms.common import frames
from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import MAX_TEXT, well_formed

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS = -32700, -32600, -32601, -32602

# These find the request id at either end of an unparsable line.
_ID = r'"id"\s*:\s*(-?\d{1,18}(?![\d.eE])|"[ !#-\[\]-~]*")'
_SCALAR_FIELD = r'"\w+"\s*:\s*"[^"\\]*"'
_ID_FIRST = re.compile(rf"\s*\{{\s*(?:{_SCALAR_FIELD}\s*,\s*)*{_ID}")
_ID_LAST = re.compile(rf"{_ID}(?:\s*,\s*{_SCALAR_FIELD})*\s*\}}\s*$")
_SHORT_TEXT_FIELD = re.compile(r'"(\w+)"\s*:\s*"([^"\\\n]*)"')
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def error(code: int, message: str, **more: object) -> Data:
    return {"error": {"code": code, "message": message, **more}}


def tool_result(text: str, failed: bool) -> Data:
    return {"result": {"content": [{"type": "text", "text": text}], "isError": failed}}


def notification(method: str, params: Data) -> bytes:
    return frames.encode({"jsonrpc": "2.0", "method": method, "params": params})


def parse(line: frames.Line) -> Any:
    text = frames.text_of(line)
    data = frames.parse_any(text)
    if _ESCAPED_SURROGATE.search(text):  # The SDK cannot handle a lone surrogate.
        data = json.loads(well_formed(json.dumps(data, ensure_ascii=False)))
    return data


def id_in(data: Any, field: str = "id") -> int | str | None:
    """Return an id or token if it is an integer or a string. MCP forbids null and fractions."""
    value = data.get(field) if isinstance(data, dict) else None
    return value if type(value) in (int, str) else None


def is_valid(message: Any) -> bool:
    match message:
        case {"jsonrpc": "2.0", "method": str()}:
            has_params = isinstance(message.get("params"), dict | None)
            return has_params and ("id" not in message or id_in(message) is not None)
        case {"jsonrpc": "2.0", "result": _} | {"jsonrpc": "2.0", "error": _}:
            return "method" not in message
    return False


def call_from_overlong(line: frames.Overlong) -> Data | None:
    """Rebuild a `tools/call` from the short fields at both ends of an overlong line."""
    head, tail = (end.decode("utf-8", "replace") for end in (line.head, line.tail))
    fields = dict(_SHORT_TEXT_FIELD.findall(f"{tail}\n{head}"))
    found = _ID_FIRST.match(head) or _ID_LAST.search(tail)
    if not found or fields.get("method") != "tools/call" or "name" not in fields:
        return None
    params = {"name": fields["name"], "arguments": fields}
    return {"jsonrpc": "2.0", "id": json.loads(found[1]), "method": "tools/call", "params": params}


def parse_failure(line: frames.Line, problem: UserError) -> tuple[int | str | None, Data]:
    """Return the request id, if one can be found, and the answer for an unparsable line."""
    ends = (line.head, line.tail) if isinstance(line, frames.Overlong) else (line, line)
    head, tail = ends[0][:256].decode("ascii", "replace"), ends[1][-256:].decode("ascii", "replace")
    found = _ID_FIRST.match(head) or _ID_LAST.search(tail)
    request_id = json.loads(found[1]) if found else None
    if isinstance(line, frames.Overlong) and found and "tools/call" in head + tail:
        text = f"{problem} The limit for a message's text is {MAX_TEXT:,} characters."
        return request_id, tool_result(text, True)
    past_a_limit = found and not str(problem).startswith("Not valid JSON")
    return request_id, error(INVALID_REQUEST if past_a_limit else PARSE_ERROR, str(problem))
