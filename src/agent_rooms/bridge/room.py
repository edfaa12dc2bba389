"""A `SharedRoom` carries one room in both directions, for as long as one connection lasts.

Outward, we carry on from the last record on our own subject, so the files refill whatever the
stream has lost. `publishing.py` does the sending.

Inward, a record counts only if it is past the highest `at` from its origin. So reading again from
the start is always safe, and is what happens when our cursor's record is no longer there.

An import is dated by when it was sent. One from before this machine shared the room is *history*,
and wakes nobody, unless it is a task or a step that names someone here.
"""

import hashlib
import logging
from contextlib import suppress
from typing import NoReturn

import trio
from attrs import define, evolve, field

from agent_rooms.bridge import records, takes
from agent_rooms.bridge.publishing import Publisher
from agent_rooms.bridge.records import Record, in_hex, is_imported, split_id
from agent_rooms.bridge.server import SUBJECTS, Reader, Server, StreamRecord
from agent_rooms.client import alerting, handover
from agent_rooms.client.feed import Feed
from agent_rooms.client.hub_client import HubClient
from agent_rooms.core import times
from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.message import Draft, Message
from agent_rooms.core.messages.names import ALL, SCRIPT, is_remote, label
from agent_rooms.core.wire.requests import checked_extra
from agent_rooms.core.wire.subscription import Subscription
from agent_rooms.core.words import link_words
from agent_rooms.core.work.remote import global_id
from agent_rooms.hub.state import MAX_CLOCK_LEAD
from agent_rooms.queries import history
from agent_rooms.store import links
from agent_rooms.store.base import now, pretty, read_value
from agent_rooms.store.links import Link

log = logging.getLogger(__name__)

# A message that crosses faster than this is dated by its arrival.
_LATE = times.SECOND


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


def _with_room_for(draft: Draft, **fields: object) -> Draft:
    """Add to a draft's `extra`, unless its sender has left too little room for the hub to agree."""
    fuller = draft.with_extra(**fields)
    try:
        checked_extra(fuller.extra)
    except Refusal as fault:
        log.warning("imported %s without %s: %s", draft.id, " or ".join(fields), fault)
        return draft
    return fuller


def _is_work_for_someone_here(draft: Draft) -> bool:
    """Say whether an import gives someone on this machine a task, or news of one of theirs."""
    here = (name for name in draft.mentions or () if not is_remote(name))
    return bool(draft.step) and any(name not in (ALL, SCRIPT) for name in here)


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
        self._check_clock(sent)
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
        seq = last.seq if last else 0
        publisher = Publisher(self._hub, self._server, self._link, self._room, self._subject, seq)
        nursery.start_soon(publisher.run, outgoing, sent)
        nursery.start_soon(self._import, reader, cursor)
        claims = await self._server.watch(takes.keys_of(self._room))
        nursery.start_soon(takes.keep_completing, self._hub, claims, self._room, self._link.machine)

    def _check_clock(self, sent: int) -> None:
        """Refuse if new messages would get an `at` below `sent`, and so never be published.

        That takes a room that has been reset, and a clock that has gone back further than the hub
        will make up for.
        """
        if sent >= now() + MAX_CLOCK_LEAD and history.head(self._base, self._room) < sent:
            raise Refusal(
                f"this machine's clock has gone back: it has already sent to {label(self._room)} "
                f"at {times.iso(sent)}; set the clock, or connect under a new label"
            )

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
                for draft in await self._drafts(*checked, entry.time, cursor):
                    cursor.count(await self._store(draft))
            if entry.last:
                cursor.seq, cursor.digest = entry.seq, _digest(entry)
                self._base.replace(self._path, pretty(cursor))

    async def _store(self, draft: Draft) -> Message:
        message, watched = await self._hub.send(draft)
        if not message.is_history:
            await alerting.alert_of(self._base, message, watched)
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

    async def _drafts(
        self, origin: str, record: Record, stored: int, cursor: Cursor
    ) -> list[Draft]:
        """Return the drafts to store for a record, which are none if it is a repeat.

        If earlier messages from its origin are missing, a notice that says so comes before it.
        `stored` is when the server stored the record.
        """
        highest, drafts = cursor.highest.get(origin, 0), []
        if record.at <= highest:
            return []
        # The hub refuses a `since` in its future, where ours lies if the clock has gone back.
        since = min(cursor.since, now())
        if record.after > highest:
            log.warning("%s has a gap in the messages from %s", label(self._room), origin)
            notice = Draft(
                sender=f"{SCRIPT}@{origin}",
                room=self._room,
                text=link_words.missing(origin),
                id=f"{origin}:{record.after}",
                since=since,
                kind="script",
                mentions=(),
            )
            drafts.append(notice)
        parent, earlier, extra = None, None, records.without_local_fields(record.extra)
        if record.follows:
            earlier = await trio.to_thread.run_sync(self._find, record.follows, cursor)
        if record.parent:
            parent = await trio.to_thread.run_sync(self._find, record.parent, cursor)
        starts_a_task = extra.get("task") == "new"
        replies_to_a_task = parent is not None and parent.step == "new"
        # A step of a task that this machine does not have is imported as a plain message.
        if not (starts_a_task or replies_to_a_task):
            extra.pop("task", None)
        draft = Draft(
            sender=f"{record.sender}@{origin}",
            room=self._room,
            text=record.text,
            id=f"{origin}:{record.at}",
            since=since,
            kind=record.kind,
            mentions=records.renamed(record.mentions, origin, self._link.machine),
            reply_to=parent.seq if parent else None,
            depth=record.depth,
            brake=record.brake,
            extra=extra,
        )
        drafts.append(_with_room_for(draft, after=earlier.seq if earlier else None))
        return [self._dated(each, record.sent_by_our_clock(stored)) for each in drafts]

    def _dated(self, draft: Draft, sent: int) -> Draft:
        """Note when a late import was sent, and whether that makes it history."""
        shared_at = self._link.shared_at.get(self._room, 0)
        # If sharing seems to lie ahead, the clock has gone back, and nothing can be compared.
        is_history = sent < shared_at <= now() and not _is_work_for_someone_here(draft)
        if is_history and not draft.step:
            # It asks nothing of anyone now. This also keeps it from waking sessions of 0.2.0.
            draft = evolve(draft, mentions=())
        is_late = now() - sent > _LATE
        return _with_room_for(draft, history=is_history, sent=sent if is_late else None)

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
