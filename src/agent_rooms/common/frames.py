"""Splitting a byte stream into lines, and reading and writing one JSON object per line."""

import json
import re
from itertools import accumulate
from typing import Any

from attrs import frozen

from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import well_formed

# Fits the longest message even when every character takes a twelve-byte escape.
MAX_LINE = 1 << 20
# Far above what any request needs, and far below what overflows a parser's stack.
MAX_NESTING = 100
# How much of each end of an overlong line is kept: enough for a request's id and its short fields.
_END = 1024

# Some readers treat these as line ends, and terminals obey C1 codes. JSON leaves them raw.
_UNSAFE = re.compile(r"[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
# Everything in JSON but the brackets that nest: whole strings, and what lies between them.
_NOT_BRACKETS = re.compile(r'"(?:[^"\\]+|\\.)*+"?|[^\[\]{}"]+')
_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@frozen
class Overlong:
    """The two ends of a line that was longer than `MAX_LINE`."""

    head: bytes
    tail: bytes


Line = bytes | Overlong


class Splitter:
    """Splits a stream into non-blank lines, buffering at most `MAX_LINE` bytes."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._head: bytes | None = None

    def feed(self, data: bytes) -> list[Line]:
        """Return the lines that `data` completes. Empty `data` is the end of the stream."""
        *ended, rest = (data or b"\n").split(b"\n")
        lines: list[Line] = []
        for piece in ended:
            self._append(piece)
            if self._head is not None:
                lines.append(Overlong(self._head, bytes(self._buffer)))
            elif self._buffer.strip():
                lines.append(bytes(self._buffer))
            self._buffer, self._head = bytearray(), None
        self._append(rest)
        return lines

    def _append(self, piece: bytes) -> None:
        self._buffer += piece
        if self._head is None and len(self._buffer) > MAX_LINE:
            self._head = bytes(self._buffer[:_END])
        if self._head is not None:
            self._buffer = self._buffer[-_END:]


def escape(json_text: str) -> str:
    """Return the same JSON in a form that is safe to split into lines and to show in a terminal."""
    if json_text.isascii() and "\x7f" not in json_text:
        return json_text
    return well_formed(_UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", json_text))


def encode(data: Data) -> bytes:
    return escape(_compact(data)).encode() + b"\n"


def text_of(line: Line) -> str:
    if isinstance(line, Overlong):
        raise UserError(f"The line is longer than the limit of 1 MiB ({MAX_LINE:,} bytes).")
    return line.decode("utf-8", "replace").removeprefix("\ufeff")


def parse_any(text: str) -> Any:
    if text.count("[") + text.count("{") > MAX_NESTING:
        steps = (1 if char in "[{" else -1 for char in _NOT_BRACKETS.sub("", text))
        if any(depth > MAX_NESTING for depth in accumulate(steps)):
            raise UserError(f"The JSON is nested deeper than the limit of {MAX_NESTING} levels.")
    try:
        return json.loads(text)
    except ValueError as error:
        raise UserError(f"Not valid JSON: {error}.") from None


def parse(text: str) -> Data:
    if not isinstance(data := parse_any(text), dict):
        raise UserError("Expected a JSON object.")
    return data


def decode(line: Line) -> Data:
    return parse(text_of(line))
