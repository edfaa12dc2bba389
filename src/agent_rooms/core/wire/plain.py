"""This module reads requests that are typed by hand on the socket, such as `history general 5`."""

from agent_rooms.core.convert import Data
from agent_rooms.core.errors import Refusal
from agent_rooms.core.wire import frames

# The fields that follow each word. The last one takes the rest of the line.
_FIELDS = {"history": ("room", "count"), "tail": ("room",), "say": ("room", "text")}

USAGE = (
    "help",
    "status",
    "who",
    "rooms",
    "history ROOM [COUNT]",
    "tail [ROOM]",
    "say ROOM TEXT",
)


def parse_request(line: frames.Line) -> Data:
    """Read a request from a line of JSON, or of plain words."""
    text = frames.text_of(line).strip()
    if not text:
        raise Refusal("The line is empty. Try help.")
    if text.startswith(("{", "[")):
        return frames.parse(text)
    op = text.split(maxsplit=1)[0].lower()
    fields = _FIELDS.get(op, ())
    return {"op": op, **dict(zip(fields, text.split(maxsplit=len(fields))[1:], strict=False))}
