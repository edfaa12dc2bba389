"""Reads the new lines of a file that a host appends to, a little at a time."""

import os
from typing import NamedTuple
from zlib import crc32

from attrs import frozen

# One reading takes about this many bytes, so that it holds up no hook.
CHUNK = 128 * 1024
_ANCHOR = 256


@frozen
class Cursor:
    offset: int = 0
    # A checksum of the bytes just before `offset`, which shows whether the file was rewritten.
    anchor: int = 0


class NewLines(NamedTuple):
    lines: list[bytes]
    cursor: Cursor
    has_more: bool
    # If the file was cut short or rewritten, it is read from its start again.
    was_rewritten: bool


def read_on(path: str, cursor: Cursor) -> NewLines:
    """Return the complete lines after `cursor`. Raise `OSError` if the file cannot be read."""
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:

        def anchor(offset: int) -> int:
            start = max(0, offset - _ANCHOR)
            return crc32(os.pread(file.fileno(), offset - start, start))

        was_rewritten = anchor(cursor.offset) != cursor.anchor
        start = file.seek(0 if was_rewritten else cursor.offset)
        lines = [line for line in file.readlines(CHUNK) if line.endswith(b"\n")]
        end = start + sum(map(len, lines))
        return NewLines(lines, Cursor(end, anchor(end)), end - start >= CHUNK, was_rewritten)
