"""The requests and replies on the hub's socket.

A request is `op` plus the fields of its body, and a reply is `ok` plus its own fields. The body of
`subscribe` is a `Subscription`, and that of `send` is a `Draft`.
"""

import json
from typing import Literal

from attrs import define, field, frozen

from agent_rooms.common import frames
from agent_rooms.common.convert import Data, dump
from agent_rooms.common.errors import UserError
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import parties

PROTOCOL = 3
# The error for a session whose protocol is older than the hub's.
RESTART = (
    "agent-rooms has been upgraded since this session began. Tell your user to restart the "
    "session and resume its conversation. Its name, mentions and tasks are kept."
)

Op = Literal[
    "help", "status", "who", "rooms", "history", "tail", "say", "send", "subscribe", "sync",
    "announce",
]  # fmt: skip
# In bytes of JSON. `extra` is for small labels: every subscriber and every search reads it.
_MAX_EXTRA = 4096


@frozen
class Empty:
    """A request or a reply with no fields."""


@frozen
class History:
    room: str
    count: int | None = None
    before: int | None = None


@frozen
class Tail:
    room: str | None = None


@frozen
class Announce:
    agent: str | None = None


@frozen
class Usage:
    commands: tuple[str, ...]
    ops: tuple[str, ...]


@frozen
class Status:
    pid: int
    version: str
    protocol: int
    started: str
    connections: int
    paused: tuple[str, ...]
    watching: tuple[str, ...] = ()


@frozen
class Agents:
    agents: tuple[Data, ...]


@frozen
class Rooms:
    rooms: tuple[Data, ...]


@frozen
class Messages:
    messages: tuple[Message, ...]
    before: int | None


@frozen
class Following:
    tail: str


@frozen
class Stored:
    seq: int
    at: int
    ts: str
    id: str
    mentions: tuple[str, ...]
    watched: bool


def request(op: Op, body: object = None) -> Data:
    return {"op": op, **dump(body or Empty())}


def split_sender(typed: str) -> list[str]:
    """Split a sender into `[name]`, or into `[name, machine]` if it is `name@machine`."""
    return typed.strip().lstrip("@＠ ").split("@", 1)


def accepted(reply: Data) -> Data:
    if not reply.get("ok"):
        raise UserError(str(reply.get("error")))
    return reply


def checked_extra(extra: Data) -> Data:
    """Return `extra` as it will be read back from its file. Raise if it cannot be stored."""
    try:
        json.dumps(extra, allow_nan=False)
    except ValueError:
        raise UserError("extra holds a number that JSON cannot: NaN or an infinity.") from None
    line = frames.encode(extra).rstrip()
    if len(line) > _MAX_EXTRA:
        raise UserError(f"extra has {len(line):,} bytes as JSON; the limit is {_MAX_EXTRA:,}.")
    return frames.decode(line)


@define
class Subscription:
    """The body of `subscribe`. Both ends advance its cursors as messages pass.

    `rooms` maps each room to the last `at` received. `others` adds unlisted rooms, from their
    start: all of them, or the direct conversations of `agent`. An agent is not sent its own
    messages. `watching` means that the user is reading.
    """

    rooms: dict[str, int] = field(factory=dict)
    others: Literal["none", "direct", "all"] = "none"
    agent: str | None = None
    watching: bool = False

    def covers(self, room: str) -> bool:
        return (
            room in self.rooms
            or self.others == "all"
            or (self.others == "direct" and self.agent in parties(room))
        )

    def cursor(self, room: str) -> int:
        return self.rooms.get(room, 0)

    def advance(self, message: Message) -> bool:
        """Move the cursor past a message, and return True if the message should be delivered."""
        if not self.covers(message.room) or message.at <= self.cursor(message.room):
            return False
        self.rooms[message.room] = message.at
        return not message.is_from(self.agent)


# The arguments of each plain-text command. The last one takes the rest of the line.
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
    """Parse a line of JSON, or a plain-text command."""
    text = frames.text_of(line).strip()
    if not text:
        raise UserError("The line is empty. Try help.")
    if text.startswith(("{", "[")):
        return frames.parse(text)
    op = text.split(maxsplit=1)[0].lower()
    fields = _FIELDS.get(op, ())
    return {"op": op, **dict(zip(fields, text.split(maxsplit=len(fields))[1:], strict=False))}
