"""Answers the requests on the hub's socket. `_REQUESTS`, at the end, maps ops to handlers."""

import os
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any

from attrs import evolve, fields

from agent_rooms import __version__
from agent_rooms.brakes import pauses
from agent_rooms.clock import now
from agent_rooms.common import frames, times
from agent_rooms.common.convert import Data, dump, load, load_typed
from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.text import check_text, one_line
from agent_rooms.hub import protocol
from agent_rooms.hub.peer import Peer
from agent_rooms.hub.protocol import (
    PROTOCOL,
    RESTART,
    Agents,
    Announce,
    Empty,
    Following,
    History,
    Messages,
    Rooms,
    Status,
    Stored,
    Subscription,
    Tail,
    Usage,
    checked_extra,
    split_sender,
)
from agent_rooms.hub.publishing import MAX_CLOCK_LEAD, Hub
from agent_rooms.messages import history
from agent_rooms.messages.addressing import mentions_of
from agent_rooms.messages.mentions import has_sign
from agent_rooms.messages.message import STOP, Draft
from agent_rooms.messages.names import (
    HUMAN,
    RESERVED,
    SCRIPT,
    check_visible,
    is_user,
    parse_name,
    parse_room,
)
from agent_rooms.session import agent_records, roster
from agent_rooms.settings import alert_command_of
from agent_rooms.store.base import token
from agent_rooms.supervisor import supervision

# The most characters of text in a `history` reply. Even at six bytes each, they fit in one line.
_HISTORY_BUDGET = 150_000
# A client that follows every room lists them all, so this is far above any real room count.
MAX_SUBSCRIBED = 10_000
# Unknown fields are ignored, and the reply names at most this many of them.
_MAX_IGNORED = 20


async def answer(hub: Hub, peer: Peer, line: frames.Line) -> Data:
    """Run the request in one line, and return the reply, which may report an error."""
    try:
        request = protocol.parse_request(line)
        op = request.get("op")
        if not isinstance(op, str) or op not in _REQUESTS:
            raise UserError(f"Unknown request {one_line(repr(op), 40)}. Try help.")
        body, handle = _REQUESTS[op]
        given = {key: value for key, value in request.items() if value is not None}
        if op == "say":
            given["kind"] = SCRIPT
        if body is Draft and "id" not in given:  # Without an id it cannot have been sent before.
            given = {"id": token(), "since": now()} | given
        read = load_typed if body in (History, Tail) else load
        asked: object = read(body, given)
        if _is_from_local_agent(asked) and not _is_current(request.get("v")):
            raise UserError(RESTART)
        reply = {"ok": True, **dump(await handle(hub, peer, asked))}
    except (UserError, OSError) as error:
        return {"ok": False, "error": explain(error)}
    if ignored := sorted(request.keys() - _known_fields(body)):
        reply["ignored"] = [one_line(key, 64) for key in ignored[:_MAX_IGNORED]]
    return reply


def _is_from_local_agent(asked: object) -> bool:
    if isinstance(asked, Draft):
        return asked.kind == "agent" and len(split_sender(asked.sender)) == 1
    return isinstance(asked, Subscription) and asked.agent is not None


def _is_current(protocol: object) -> bool:
    return type(protocol) is int and protocol >= PROTOCOL


@cache
def _known_fields(body: type) -> set[str]:
    return {"op", "v", *(f.metadata.get("key", f.name) for f in fields(body))}


async def _help(hub: Hub, peer: Peer, asked: Empty) -> Usage:
    return Usage(protocol.USAGE, tuple(_REQUESTS))


async def _status(hub: Hub, peer: Peer, asked: Empty) -> Status:
    paused = tuple(pauses.paused(hub.base))
    started = times.iso(hub.started)
    return Status(
        os.getpid(), __version__, PROTOCOL, started, len(hub.peers), paused, hub.watched()
    )


async def _who(hub: Hub, peer: Peer, asked: Empty) -> Agents:
    return await hub.scan(lambda: Agents(tuple(map(dump, roster.agents_with_unanswered(hub.base)))))


async def _rooms(hub: Hub, peer: Peer, asked: Empty) -> Rooms:
    return await hub.scan(lambda: Rooms(tuple(map(dump, roster.rooms(hub.base)))))


async def _history(hub: Hub, peer: Peer, asked: History) -> Messages:
    def read() -> Messages:
        room = roster.existing_room(hub.base, parse_room(asked.room, SCRIPT))
        count = history.DEFAULT_COUNT if asked.count is None else asked.count
        count = min(count, history.MAX_COUNT)
        page = history.read_page(hub.base, room, count, asked.before, _HISTORY_BUDGET)
        return Messages(tuple(page.messages), page.before)

    return await hub.scan(read)


async def _tail(hub: Hub, peer: Peer, asked: Tail) -> Following:
    """Add one room, or all, to the peer's subscription, starting after the newest message."""
    named = [parse_room(asked.room, SCRIPT)] if asked.room else []
    heads = await hub.scan(lambda: history.heads(hub.base, named or hub.base.room_names()))
    before = peer.subscription or Subscription()
    cursors = before.rooms | {room: at for room, at in heads.items() if not before.covers(room)}
    widened = Subscription(cursors, others=before.others if named else "all", watching=True)
    await hub.subscribe(peer, widened)
    return Following(named[0] if named else "*")


async def _subscribe(hub: Hub, peer: Peer, asked: Subscription) -> Empty:
    if len(asked.rooms) > MAX_SUBSCRIBED:
        raise UserError(f"rooms has {len(asked.rooms):,} entries; the limit is {MAX_SUBSCRIBED:,}.")
    rooms = {parse_room(room, asked.agent): at for room, at in asked.rooms.items()}
    await hub.subscribe(peer, evolve(asked, rooms=rooms))
    return Empty()


async def _sync(hub: Hub, peer: Peer, asked: Empty) -> Empty:
    await peer.wait_caught_up()
    return Empty()


async def _announce(hub: Hub, peer: Peer, asked: Announce) -> Empty:
    """Tell every subscriber, or only one agent's session, to read the files again."""
    for other in hub.peers:
        if other.subscription and asked.agent in (None, other.subscription.agent):
            other.announce_change()
    return Empty()


async def _send(hub: Hub, peer: Peer, asked: Draft) -> Stored:
    draft = _normalised(asked)
    _check_fields(draft)
    _check_sender(hub, peer, draft)
    # Our clients resolve mentions themselves. A script that writes to the socket may not.
    if asked.mentions is None and (draft.reply_to or has_sign(draft.room + draft.text)):
        find = partial(mentions_of, hub.base, draft)
        draft = evolve(draft, mentions=await hub.scan(find))
    # Start the supervisor first, or a kill here would leave the stored task unwatched.
    if is_work := _needs_the_supervisor(hub, draft):
        supervision.want(hub.base)
    message = await hub.publish(draft)
    if is_work:  # After a slow commit, the supervisor may have exited for lack of work.
        supervision.want(hub.base)
    if (message.sender, message.text, message.extra) != (draft.sender, draft.text, draft.extra):
        raise UserError(f"That id belongs to another message, seq {message.seq}.")
    watched = HUMAN in message.mentions and not {"*", draft.room}.isdisjoint(hub.watched())
    return Stored(message.seq or 0, message.at, message.ts, message.id, message.mentions, watched)


def _needs_the_supervisor(hub: Hub, draft: Draft) -> bool:
    may_alert = draft.brake == STOP or any(map(is_user, draft.mentions or ()))
    return bool(draft.step) or (may_alert and bool(alert_command_of(hub.base.path)))


def _normalised(asked: Draft) -> Draft:
    name, *machine = split_sender(asked.sender)
    sender = parse_name(name, allow=(HUMAN, SCRIPT))
    room = parse_room(asked.room, sender)
    if machine:
        sender += "@" + parse_name(machine[0], allow=RESERVED)
        if room.startswith("@"):
            raise UserError(f"{sender} is on another machine, and direct conversations stay local.")
    # Only an agent's message, or one from another machine, keeps its depth and its brake.
    keeps_brake = asked.kind == "agent" or bool(machine)
    return evolve(
        asked,
        sender=sender,
        room=room,
        text=check_text(asked.text),
        depth=asked.depth if keeps_brake else 0,
        brake=asked.brake if keeps_brake else None,
        extra=checked_extra(asked.extra) if asked.extra else {},
    )


def _check_fields(draft: Draft) -> None:
    if draft.since > now() + MAX_CLOCK_LEAD:
        raise UserError("since is more than a day in the future. It is in microseconds since 1970.")
    if not 0 < len(draft.id) <= 128:
        raise UserError("id must have 1 to 128 characters.")
    if not 0 <= draft.depth < 10**9:
        raise UserError("depth is out of range.")
    mentions = draft.mentions or ()
    characters = sum(len(name) + 1 for name in mentions) + len(draft.brake or "")
    if characters > 32_000:
        raise UserError("mentions and brake must stay under 32,000 characters in all.")
    check_visible(draft.room, draft.sender)


def _check_sender(hub: Hub, peer: Peer, draft: Draft) -> None:
    """Refuse a draft whose sender may not use the name that it gives.

    Sending as an agent requires the key in its agent record, which only its session knows. A remote
    name has no record here, so the process that imports its messages is trusted.
    """
    name, *machine = split_sender(draft.sender)
    if name in (HUMAN, SCRIPT):
        if name != draft.kind:
            raise UserError(f'The kind {draft.kind} cannot send as "{draft.sender}".')
    elif machine:
        return
    elif draft.kind != "agent":
        if name in agent_records.Registered(hub.base):
            raise UserError(f'"{name}" is a registered agent. Send under another name.')
    elif peer.verified_agent != name:
        record = agent_records.read(hub.base, name)
        if not draft.key or (record and record.key != draft.key):
            raise UserError(f'Only the session that registered "{name}" can send as that agent.')
        peer.verified_agent = name


_REQUESTS: dict[str, tuple[type, Callable[[Hub, Peer, Any], Awaitable[object]]]] = {
    "help": (Empty, _help),
    "status": (Empty, _status),
    "who": (Empty, _who),
    "rooms": (Empty, _rooms),
    "history": (History, _history),
    "tail": (Tail, _tail),
    "say": (Draft, _send),
    "send": (Draft, _send),
    "subscribe": (Subscription, _subscribe),
    "sync": (Empty, _sync),
    "announce": (Announce, _announce),
}
