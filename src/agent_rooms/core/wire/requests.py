"""This module defines what is asked on the hub's socket, and what is answered.

A request is its `op` and the fields of its body. A reply is `ok` and the fields of its own.
The body of `subscribe` is a `Subscription`, and that of `send` is a `Draft`.
"""

import json
from typing import Literal

from attrs import frozen

from agent_rooms.core.convert import Data, dump
from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.message import Message
from agent_rooms.core.wire import frames

PROTOCOL = 3
# What a session is told once an upgrade has left it unable to work.
RESTART = (
    "agent-rooms has been upgraded since this session began. Tell your user to restart the "
    "session and resume its conversation. Its name, mentions and tasks are kept."
)

Op = Literal[
    "help", "status", "who", "rooms", "history", "tail", "say", "send", "subscribe", "sync",
    "announce",
]  # fmt: skip
# The limit on `extra`, in bytes of JSON. It is meant for small labels on a message, and every
# subscriber and every search has to read it.
_MAX_EXTRA = 4096


@frozen
class Empty:
    """This is the body of a request or a reply that has no fields."""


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
    """Return a reply that is `ok`, and raise the error of any other as a refusal."""
    if not reply.get("ok"):
        raise Refusal(str(reply.get("error")))
    return reply


def checked_extra(extra: Data) -> Data:
    """Return `extra` as it will be read back from its file, or refuse it if it cannot be stored."""
    try:
        json.dumps(extra, allow_nan=False)
    except ValueError:
        raise Refusal("extra holds a number that JSON cannot: NaN or an infinity.") from None
    line = frames.encode(extra).rstrip()
    if len(line) > _MAX_EXTRA:
        raise Refusal(f"extra has {len(line):,} bytes as JSON; the limit is {_MAX_EXTRA:,}.")
    return frames.decode(line)
