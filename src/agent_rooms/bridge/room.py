"""A `SharedRoom` carries one room in both directions, for as long as one connection lasts.

Outward, we carry on from the last record on our own subject, so the files refill whatever the
stream has lost. The server takes a record only if we are right about which one is last. Imported
messages are never published.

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

from agent_rooms.bridge import records
from agent_rooms.bridge.records import Record, in_hex, is_imported, split_id
from agent_rooms.bridge.server import SUBJECTS, Reader, Server, StreamRecord
from agent_rooms.client import handover, sending
from agent_rooms.client.feed import Feed
from agent_rooms.client.hub_client import HubClient
from agent_rooms.core.convert import Data
from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.message import CLOSE, STOP, Draft, Message
from agent_rooms.core.messages.names import SCRIPT, label
from agent_rooms.core.wire.subscription import Subscription
from agent_rooms.core.work.remote import global_id
from agent_rooms.queries import history
from agent_rooms.store import links
from agent_rooms.store.base import now, pretty, read_value
from agent_rooms.store.links import Link

log = logging.getLogger(__name__)

_MISSING_NOTICE = "Some earlier messages from {} never arrived here: the server no longer has them."


@define
class Cursor:
    """A cursor says how far a room has been imported. It is kept in `bridge/rooms/<room>.json`.

    `seq` and `digest` identify the last record that was read from the stream. `highest` maps each
    origin to the highest `at` imported from it, and counts the imports up to the local `at` in
    `since`.
    """

    seq: int = 0
    digest: str = ""
    since: int = 0
    highest: dict[str, int] = field(factory=dict)

    def count(self, imported: Message) -> None:
        """Move the cursor past a message that has been imported."""
        origin, at = split_id(imported.id)
        if at > self.highest.get(origin, 0):
            self.highest[origin] = at
        self.since = max(self.since, imported.at)


def _digest(entry: StreamRecord | None) -> str:
    return hashlib.sha256(entry.data).hexdigest() if entry else ""


def _without(extra: Data, unwanted: str) -> Data:
    return {key: value for key, value in extra.items() if key != unwanted}


def check_ours(link: Link, data: bytes) -> None:
    """Refuse if something stored under our label was put there by another machine."""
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
        """Find where each direction left off, and start the tasks that publish and import."""
        shared_since, max_age = self._link.rooms[self._room], self._server.max_age
        # Publish nothing from before sharing began, or older than the stream keeps, or sent before.
        sent = max(shared_since, now() - max_age if max_age else 0)
        if last := await self._server.get(subject=self._subject):
            check_ours(self._link, last.data)
            sent = max(sent, records.read_record(last.data, now()).at)
        cursor = await trio.to_thread.run_sync(self._recover)
        # Start the reader first, and then check that the cursor's record is still there. The other
        # way round, the stream could be replaced between a check that passed and the reader.
        everyone = f"{SUBJECTS}.{in_hex(self._room)}.*"
        reader = await self._server.follow(everyone, cursor.seq)
        if cursor.seq and _digest(await self._server.get(seq=cursor.seq)) != cursor.digest:
            reader = await self._server.follow(everyone)
        # Publishing has a task of its own, so that a fault ends the connection. Inside the feed's
        # callback, the feed would survive the fault and pass over the message that met it.
        to_publisher, outgoing = trio.open_memory_channel[Message](0)
        nursery.start_soon(Feed(self._hub, Subscription({self._room: sent})).run, to_publisher.send)
        nursery.start_soon(self._publish, outgoing, last.seq if last else 0)
        nursery.start_soon(self._import, reader, cursor)

    async def _publish(self, outgoing: trio.MemoryReceiveChannel[Message], seq: int) -> None:
        """Publish each local message in turn. `seq` is that of our subject's last record."""
        after = None
        async for message in outgoing:
            if is_imported(message):
                continue
            if after is None:
                after = await trio.to_thread.run_sync(self._said_before, message)
            # The message may have been sent after `unshare`, and must then stay on this machine.
            if links.read(self._base) != self._link:
                raise Refusal("the link has changed")
            stored = await self._server.publish(self._subject, self._record(message, after), seq)
            if stored is None:
                log.warning("%s %s is too large for the server", label(self._room), message.seq)
            seq, after = stored or seq, message.at

    def _said_before(self, message: Message) -> int:
        """Return the `at` of our previous message since sharing began, published or not."""
        earlier = history.newest_first(self._base, self._room, message.seq)
        shared = takewhile(lambda other: other.at > self._link.rooms[self._room], earlier)
        return next((other.at for other in shared if not is_imported(other)), 0)

    def _record(self, message: Message, after: int) -> bytes:
        parent = history.message(self._base, self._room, message.reply_to)
        earlier = history.message(self._base, self._room, message.after)
        record = Record(
            machine=self._link.id,
            at=message.at,
            after=after,
            published=now(),
            sender=message.author,
            kind=message.kind,  # type: ignore[arg-type]
            text=message.text,
            mentions=message.mentions,
            parent=global_id(parent, self._link.machine) if parent else None,
            depth=message.depth,
            brake=message.brake if message.brake in (CLOSE, STOP) else None,
            follows=global_id(earlier, self._link.machine) if earlier else None,
            extra=_without(message.extra, "after"),
        )
        return records.encode(record)

    def _recover(self) -> Cursor:
        """Read the saved cursor, and count in the imports that came after it was saved."""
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
        """Store the other machines' records here, saving the cursor when no more are at hand."""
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
        await sending.alert_of(self._base, message, watched)
        await handover.forward_to_absent_asker(self._hub, message)
        return message

    def _check(self, entry: StreamRecord) -> tuple[str, Record] | None:
        """Return an entry's origin and record, or None if it is damaged or is our own."""
        try:
            origin = records.origin_of(entry.subject)
            record = records.read_record(entry.data, now())
        except Refusal as fault:
            log.warning("skipped record %s of %s: %s", entry.seq, label(self._room), fault)
            return None
        if record.machine == self._link.id:  # We published it ourselves, under an earlier label.
            return None
        return origin, record

    async def _drafts(self, origin: str, record: Record, cursor: Cursor) -> list[Draft]:
        """Return the drafts to store for a record, which are none if it is a repeat.

        If earlier messages from its origin are missing, a notice that says so comes before it.
        """
        highest, drafts = cursor.highest.get(origin, 0), []
        if record.at <= highest:
            return []
        if record.after > highest:
            log.warning("%s has a gap in the messages from %s", label(self._room), origin)
            notice = Draft(
                sender=f"{SCRIPT}@{origin}",
                room=self._room,
                text=_MISSING_NOTICE.format(origin),
                id=f"{origin}:{record.after}",
                since=cursor.since,
                kind="script",
                mentions=(),
            )
            drafts.append(notice)
        parent, extra = None, _without(record.extra, "after")
        if record.follows:
            earlier = await trio.to_thread.run_sync(self._find, record.follows, cursor)
            extra |= {"after": earlier.seq} if earlier else {}
        if record.parent:
            parent = await trio.to_thread.run_sync(self._find, record.parent, cursor)
        starts_a_task = extra.get("task") == "new"
        replies_to_a_task = parent is not None and parent.step == "new"
        # A step of a task that this machine does not have is imported as a plain message.
        if not (starts_a_task or replies_to_a_task):
            extra = _without(extra, "task")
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
        """Find the local message that has a global id, searching back no further than its `at`."""
        origin, at = split_id(id)
        if origin == self._link.machine:
            found = next(history.after(self._base, self._room, at - 1), None)
        elif 0 < at <= cursor.highest.get(origin, 0):
            earlier = history.newest_first(self._base, self._room)
            theirs = (message for message in earlier if message.sender.endswith(f"@{origin}"))
            found = next((message for message in theirs if 0 < split_id(message.id)[1] <= at), None)
        else:
            return None
        return found if found and global_id(found, self._link.machine) == id else None
