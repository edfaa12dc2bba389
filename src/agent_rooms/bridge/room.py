"""Carrying one room, in both directions, for as long as one connection lasts.

Outward, the cursor is the last record on our own subject, so the files refill whatever the stream
has lost. The server takes a record only if that cursor is right. Imports are never published.

Inward, a record counts only if it is past the highest `at` from its origin. So reading again from
the start is always safe, and is what happens when our cursor's record is no longer there.
"""

import hashlib
import logging
from contextlib import suppress
from itertools import takewhile
from typing import NoReturn

import trio
from attrs import define, field

from agent_rooms import alerts
from agent_rooms.bridge import records
from agent_rooms.bridge.records import Record, in_hex, is_imported, split_id
from agent_rooms.bridge.server import SUBJECTS, Reader, Server, StreamRecord
from agent_rooms.client.feed import Feed
from agent_rooms.client.hub_client import HubClient
from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.message import CLOSE, STOP, Draft, Message
from agent_rooms.core.messages.names import SCRIPT, label
from agent_rooms.core.wire.subscription import Subscription
from agent_rooms.queries import history
from agent_rooms.store import links
from agent_rooms.store.base import now, pretty, read_value
from agent_rooms.store.links import Link

log = logging.getLogger(__name__)

_GAP = "Some earlier messages from {} never arrived here: the server no longer has them."


@define
class Cursor:
    """`bridge/rooms/<room>.json`. Imports up to the local `at` in `since` are in `highest`."""

    seq: int = 0
    digest: str = ""
    since: int = 0
    highest: dict[str, int] = field(factory=dict)

    def count(self, imported: Message) -> None:
        origin, at = split_id(imported.id)
        if at > self.highest.get(origin, 0):
            self.highest[origin] = at
        self.since = max(self.since, imported.at)


def _digest(entry: StreamRecord | None) -> str:
    return hashlib.sha256(entry.data).hexdigest() if entry else ""


def check_ours(link: Link, data: bytes) -> None:
    if records.owner(data) != link.id:
        raise Refusal(f"the label {link.machine} is in use by another machine; choose another")


class SharedRoom:
    def __init__(self, hub: HubClient, server: Server, link: Link, room: str) -> None:
        self._hub = hub
        self._server = server
        self._link = link
        self._room = room
        self._base = hub.base
        self._subject = f"{SUBJECTS}.{in_hex(room, link.machine)}"
        self._path = links.folder(hub.base) / "rooms" / f"{room}.json"

    async def start(self, nursery: trio.Nursery) -> None:
        shared, age = self._link.rooms[self._room], self._server.max_age
        sent = max(shared, now() - age if age else 0)
        if last := await self._server.get(subject=self._subject):
            check_ours(self._link, last.data)
            sent = max(sent, records.read_record(last.data, now()).at)
        cursor = await trio.to_thread.run_sync(self._recover)
        # The check comes second, so that it is not of a stream which is replaced in between.
        everyone = f"{SUBJECTS}.{in_hex(self._room)}.*"
        reader = await self._server.follow(everyone, cursor.seq)
        if cursor.seq and _digest(await self._server.get(seq=cursor.seq)) != cursor.digest:
            reader = await self._server.follow(everyone)
        # A feed rides out its consumer's faults, and would pass over the message that met one.
        tell, told = trio.open_memory_channel[Message](0)
        nursery.start_soon(Feed(self._hub, Subscription({self._room: sent})).run, tell.send)
        nursery.start_soon(self._publish, told, last.seq if last else 0)
        nursery.start_soon(self._import, reader, cursor)

    async def _publish(self, told: trio.MemoryReceiveChannel[Message], seq: int) -> None:
        after = None
        async for message in told:
            if is_imported(message):
                continue
            if after is None:
                after = await trio.to_thread.run_sync(self._said_before, message)
            if links.read(self._base) != self._link:  # It may have been said after `unshare`.
                raise Refusal("the link has changed")
            stored = await self._server.publish(self._subject, self._record(message, after), seq)
            if stored is None:
                log.warning("%s %s is too large for the server", label(self._room), message.seq)
            seq, after = stored or seq, message.at

    def _said_before(self, message: Message) -> int:
        """The `at` of our previous message since sharing began, published or not."""
        earlier = history.newest_first(self._base, self._room, message.seq)
        shared = takewhile(lambda m: m.at > self._link.rooms[self._room], earlier)
        return next((m.at for m in shared if not is_imported(m)), 0)

    def _record(self, message: Message, after: int) -> bytes:
        parent = history.message(self._base, self._room, message.reply_to)
        record = Record(
            machine=self._link.id,
            at=message.at,
            after=after,
            published=now(),
            sender=message.author,
            kind=message.kind,  # type: ignore[arg-type]
            text=message.text,
            mentions=message.mentions,
            parent=records.global_id(parent, self._link.machine) if parent else None,
            depth=message.depth,
            brake=message.brake if message.brake in (CLOSE, STOP) else None,
            extra=message.extra,
        )
        return records.encode(record)

    def _recover(self) -> Cursor:
        """The saved cursor, with the imports that came after it was saved."""
        cursor = None
        with suppress(Refusal):
            cursor = read_value(Cursor, self._path)
        cursor = cursor or Cursor()
        for message in history.after(self._base, self._room, cursor.since):
            if is_imported(message):
                cursor.count(message)
            cursor.since = message.at
        return cursor

    async def _import(self, reader: Reader, cursor: Cursor) -> NoReturn:
        while True:
            entry = await reader.next()
            if entry.subject == self._subject:
                check_ours(self._link, entry.data)
            elif checked := self._check(entry):
                for draft in await self._drafts(*checked, cursor):
                    cursor.count(await self._store(draft))
            if entry.last:
                cursor.seq, cursor.digest = entry.seq, _digest(entry)
                self._base.replace(self._path, pretty(cursor))

    async def _store(self, draft: Draft) -> Message:
        message, watched = await self._hub.send(draft)
        alerts.consider(self._base, message, watched)
        return message

    def _check(self, entry: StreamRecord) -> tuple[str, Record] | None:
        try:
            origin, record = (
                records.origin_of(entry.subject),
                records.read_record(entry.data, now()),
            )
        except Refusal as fault:
            log.warning("skipped record %s of %s: %s", entry.seq, label(self._room), fault)
            return None
        return None if record.machine == self._link.id else (origin, record)  # An earlier label.

    async def _drafts(self, origin: str, record: Record, cursor: Cursor) -> list[Draft]:
        """Nothing for a repeat; else the message, behind a notice if some before it are missing."""
        highest, drafts = cursor.highest.get(origin, 0), []
        if record.at <= highest:
            return []
        if record.after > highest:
            log.warning("%s has a gap in the messages from %s", label(self._room), origin)
            gap = Draft(
                sender=f"{SCRIPT}@{origin}",
                room=self._room,
                text=_GAP.format(origin),
                id=f"{origin}:{record.after}",
                since=cursor.since,
                kind="script",
                mentions=(),
            )
            drafts.append(gap)
        parent, extra = None, record.extra
        if record.parent:
            parent = await trio.to_thread.run_sync(self._find, record.parent, cursor)
        if extra.get("task") != "new" and not (parent and parent.step == "new"):
            extra = {key: value for key, value in extra.items() if key != "task"}
        draft = Draft(
            sender=f"{record.sender}@{origin}",
            room=self._room,
            text=record.text,
            id=f"{origin}:{record.at}",
            since=cursor.since,
            kind=record.kind,
            mentions=records.renamed(record.mentions, origin, self._link.machine),
            reply_to=parent.seq if parent else None,
            depth=record.depth,
            brake=record.brake,
            extra=extra,
        )
        return [*drafts, draft]

    def _find(self, id: str, cursor: Cursor) -> Message | None:
        """The message here that has a global id. The search goes back no further than to it."""
        origin, at = split_id(id)
        if origin == self._link.machine:
            found = next(history.after(self._base, self._room, at - 1), None)
        elif 0 < at <= cursor.highest.get(origin, 0):
            earlier = history.newest_first(self._base, self._room)
            theirs = (m for m in earlier if m.sender.endswith(f"@{origin}"))
            found = next((m for m in theirs if 0 < split_id(m.id)[1] <= at), None)
        else:
            return None
        return found if found and records.global_id(found, self._link.machine) == id else None
