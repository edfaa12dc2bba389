"""A `SharedRoom` syncs one room in both directions, for the life of one connection.

Publishing (`publishing.py`) continues from the last record on our own subject, so the files restore
whatever the stream has lost.

A record is imported only if it is past the highest `at` from its origin. So it is always safe to
reread from the start, which happens when the cursor's record is gone.

An import is dated by when it was sent. One from before this machine shared the room is *history*,
and wakes nobody, unless it is a task or a step that mentions someone here.

Records can expire while a machine is offline, so its presence has a `Receipt` for each room. From
that, an origin republishes its messages if none of its records are left. Otherwise it notifies the
senders of the messages that the machine missed.
"""

import hashlib
import logging
import math
from collections import deque
from contextlib import suppress
from itertools import chain, takewhile
from typing import NamedTuple, NoReturn

import trio
from attrs import define, evolve, field

from agent_rooms.bridge import link_words, links, records, takes, unsent
from agent_rooms.bridge.damage import DamageCheck
from agent_rooms.bridge.links import Link
from agent_rooms.bridge.publishing import Publisher
from agent_rooms.bridge.records import NewerFormat, Receipt, Record, check_ours, in_hex, is_imported
from agent_rooms.bridge.server import SUBJECTS, Reader, Server, StreamRecord
from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.convert import dump
from agent_rooms.common.errors import UserError
from agent_rooms.hub.feed import Feed
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.hub.protocol import Subscription, checked_extra
from agent_rooms.hub.publishing import MAX_CLOCK_LEAD
from agent_rooms.messages import history
from agent_rooms.messages.message import Draft, Message
from agent_rooms.messages.names import ALL, SCRIPT, is_remote, label
from agent_rooms.store import archived
from agent_rooms.store.base import read_value, to_json
from agent_rooms.tasks import crossed_steps
from agent_rooms.tasks.remote import global_id, split_id

log = logging.getLogger(__name__)

# A message that arrives faster than this is dated by its arrival.
_LATE = times.SECOND
# Seconds that a record waits for its parent from a third machine. Machines republish in any order,
# so a result can arrive before its task.
PARENT_WAIT = 10.0
# A receipt reports this many gaps in one origin's messages. Older ones are merged.
_MAX_GAPS = 8


@define
class Cursor:
    """How far a room has been imported. It is stored in `bridge/rooms/<room>.json`.

    `seq` and `digest` identify the last record read from the stream. `highest` maps each origin to
    its highest imported `at`, and covers the imports up to the local `at` in `since`. `gaps` is as
    in `Receipt`. `told` maps each machine to the end of its last gap that was reported to senders.
    """

    seq: int = 0
    digest: str = ""
    since: int = 0
    highest: dict[str, int] = field(factory=dict)
    gaps: dict[str, tuple[tuple[int, ...], ...]] = field(factory=dict)
    told: dict[str, int] = field(factory=dict)

    def note_gap(self, origin: str, until: int) -> None:
        gaps = [*dict.fromkeys([*self.gaps.get(origin, ()), (self.highest.get(origin, 0), until)])]
        if len(gaps) > _MAX_GAPS:
            gaps[:2] = [(gaps[0][0], gaps[1][-1])]
        self.gaps[origin] = tuple(gaps)

    def count(self, imported: Message) -> None:
        """Move the cursor past a message that has been imported."""
        origin, at = split_id(imported.id)
        if at > self.highest.get(origin, 0):
            self.highest[origin] = at
        self.since = max(self.since, imported.at)


class _Arrival(NamedTuple):
    origin: str
    record: Record
    # When the server stored it, on our clock.
    stored: int


def _digest(entry: StreamRecord | None) -> str:
    return hashlib.sha256(entry.data).hexdigest() if entry else ""


def _with_extra_if_it_fits(draft: Draft, **fields: object) -> Draft:
    fuller = draft.with_extra(**fields)
    try:
        checked_extra(fuller.extra)
    except UserError as error:
        log.warning("imported %s without %s: %s", draft.id, " or ".join(fields), error)
        return draft
    return fuller


def _is_work_for_someone_here(draft: Draft) -> bool:
    here = (name for name in draft.mentions or () if not is_remote(name))
    return bool(draft.step) and any(name not in (ALL, SCRIPT) for name in here)


async def _forward(reader: Reader, channel: trio.MemorySendChannel[StreamRecord]) -> NoReturn:
    """Feed a channel: unlike `reader.next`, a receive can be cancelled without losing a record."""
    while True:
        await channel.send(await reader.next())


class SharedRoom:
    def __init__(self, hub: HubClient, server: Server, link: Link, room: str) -> None:
        self._hub = hub
        self._server = server
        self._link = link
        self._room = room
        self._base = hub.base
        self._subject = f"{SUBJECTS}.{in_hex(room, link.machine)}"
        self._path = links.folder(hub.base) / "rooms" / f"{room}.json"
        self._check_damage = DamageCheck(hub.base, room)
        self._publisher = Publisher(hub, server, link, room, self._subject)
        self._cursor = Cursor()
        self._saving = trio.Lock()

    async def run(self, again_after: int | None, task_status: trio.TaskStatus[None]) -> None:
        """Publish and import until an error. `NewerFormat` leaves the cursor before its record."""
        publisher = self._publisher
        await publisher.find_start(again_after)
        self._check_clock(publisher.sent)
        self._cursor, unsaved = await trio.to_thread.run_sync(self._recover)
        for step in unsaved:  # We may have been killed between an import and its notices.
            await crossed_steps.tell_of(self._hub, step)
        # Start the reader before checking that the cursor's record still exists. Otherwise the
        # stream could be replaced between the check and the start.
        everyone, cursor = f"{SUBJECTS}.{in_hex(self._room)}.*", self._cursor
        reader = await self._server.follow(everyone, cursor.seq)
        if cursor.seq and _digest(await self._server.get(seq=cursor.seq)) != cursor.digest:
            reader = await self._server.follow(everyone)
        claims = await self._server.watch(takes.keys_of(self._room))
        # Publish in a separate task, so that an error ends the connection. In the feed's callback,
        # the feed would catch the error and skip the message.
        to_publisher, outgoing = trio.open_memory_channel[Message](0)
        to_importer, incoming = trio.open_memory_channel[StreamRecord](0)
        feed = Feed(self._hub, Subscription({self._room: publisher.sent}))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(feed.run, to_publisher.send)
            nursery.start_soon(publisher.run, outgoing)
            nursery.start_soon(publisher.keep_recording)
            nursery.start_soon(_forward, reader, to_importer)
            nursery.start_soon(self._import, incoming)
            here = self._link.machine
            nursery.start_soon(takes.keep_completing, self._hub, claims, self._room, here)
            task_status.started()

    def receipt(self) -> Receipt:
        shared_for = now() - self._link.shared_at.get(self._room, 0)
        highest, gaps = dict(self._cursor.highest), dict(self._cursor.gaps)
        return Receipt(highest=highest, gaps=gaps, shared_for=shared_for)

    async def check_receipt(self, machine: str, receipt: Receipt, heard: int) -> int | None:
        """Notify our senders of the gaps in a receipt that `machine` published at `heard`.

        Return the `at` after which to republish, if it lacks records of ours and all have expired.
        """
        here, told = self._link.machine, self._cursor.told
        # Ignore messages from before both machines shared the room.
        owed_after = max(self._link.rooms[self._room], heard - receipt.shared_for)
        for gap in receipt.gaps.get(here, ()):
            if len(gap) == 2 and gap[1] > told.get(machine, 0):
                after = max(gap[0], owed_after, told.get(machine, 0))
                missed = await trio.to_thread.run_sync(self._publisher.unreported, after, gap[1])
                await unsent.notify_senders(self._hub, missed, machine, link_words.EXPIRED)
                told[machine] = gap[1]
                await self._save()
        after, sent = max(receipt.highest.get(here, 0), owed_after), self._publisher.sent
        if after >= sent or await self._server.get(subject=self._subject):
            return None
        lacking = unsent.outgoing(self._base, self._room, after, sent)
        return after if await trio.to_thread.run_sync(any, lacking) else None

    def _check_clock(self, sent: int) -> None:
        """Raise if new messages would get an `at` below `sent`, and so never be published.

        That happens if the room was reset and the clock went back by more than `MAX_CLOCK_LEAD`.
        """
        if sent >= now() + MAX_CLOCK_LEAD and history.head(self._base, self._room) < sent:
            raise UserError(
                f"this machine's clock has gone back: it has already sent to {label(self._room)} "
                f"at {times.iso(sent)}; set the clock, or connect under a new label"
            )

    def _recover(self) -> tuple[Cursor, list[Message]]:
        """Load the cursor, and advance it past later imports. Also return those that are steps."""
        cursor, steps = Cursor(), []
        with suppress(UserError):
            cursor = read_value(Cursor, self._path) or cursor
        since = cursor.since
        for message in history.after(self._base, self._room, since):
            if is_imported(message):
                cursor.count(message)
                steps += [message] if message.step else []
            cursor.since = message.at
        # The room may have been cleared since, and the cleared messages must not be imported again.
        cleared = takewhile(lambda m: m.at > since, archived.newest_first(self._base, self._room))
        for message in filter(is_imported, cleared):
            cursor.count(message)
        self._check_damage()
        return cursor, steps

    async def _save(self) -> None:
        async with self._saving:
            await trio.to_thread.run_sync(self._base.replace, self._path, to_json(self._cursor))

    async def _import(self, incoming: trio.MemoryReceiveChannel[StreamRecord]) -> NoReturn:
        """Import the other machines' records, saving the cursor whenever none are buffered."""
        # For each origin, the records queued behind one that waits for its parent.
        waiting: dict[str, deque[_Arrival]] = {}
        entry, deadline = await incoming.receive(), math.inf
        is_due = False
        while True:
            if not is_due and (arrival := self._check(entry)):
                waiting.setdefault(arrival.origin, deque()).append(arrival)
            while ready := self._next_to_store(waiting, is_due):
                await self._import_one(ready.popleft())
            if any(waiting.values()):
                deadline = min(deadline, trio.current_time() + PARENT_WAIT)
            else:
                deadline = math.inf
                if entry.last:
                    self._cursor.seq, self._cursor.digest = entry.seq, _digest(entry)
                    await self._save()
            with trio.move_on_at(deadline) as wait:
                entry = await incoming.receive()
            is_due = wait.cancelled_caught

    def _next_to_store(
        self, waiting: dict[str, deque[_Arrival]], is_due: bool
    ) -> deque[_Arrival] | None:
        """Return a queue whose first record need not wait, or any queue once the wait `is_due`."""

        def may_still_arrive(id: str | None, sender: str) -> bool:
            origin, at = split_id(id or "")
            is_third = origin not in (sender, self._link.machine)
            return is_third and at > self._cursor.highest.get(origin, 0)

        def can_go(queue: deque[_Arrival]) -> bool:
            origin, record, _ = queue[0]
            needed = record.parent, *record.comes_after
            return not any(may_still_arrive(id, origin) for id in needed)

        queues = [queue for queue in waiting.values() if queue]
        return next(chain(filter(can_go, queues), queues if is_due else ()), None)

    async def _import_one(self, arrival: _Arrival) -> None:
        try:
            for draft in await self._drafts(*arrival):
                await self._store(draft)
        except UserError:  # Its parent may just have been removed. Retry once.
            for draft in await self._drafts(*arrival):
                await self._store(draft)

    async def _store(self, draft: Draft) -> None:
        self._check_damage()
        message, _ = await self._hub.send(draft)
        await crossed_steps.tell_of(self._hub, message)
        self._cursor.count(message)

    def _check(self, entry: StreamRecord) -> _Arrival | None:
        """Parse an entry. Return None if it is damaged or is our own."""
        if entry.subject == self._subject:
            check_ours(self._link, entry.data)
            return None
        try:
            origin = records.origin_of(entry.subject)
            record = records.read_record(entry.data, now())
        except NewerFormat:
            raise
        except UserError as error:
            log.warning("skipped record %s of %s: %s", entry.seq, label(self._room), error)
            return None
        if record.machine == self._link.id:  # We published it ourselves, under an earlier label.
            return None
        return _Arrival(origin, record, entry.time)

    async def _drafts(self, origin: str, record: Record, stored: int) -> list[Draft]:
        """Return a record's draft, after a notice if there is a gap. A duplicate has none."""
        cursor = self._cursor
        highest, drafts = cursor.highest.get(origin, 0), []
        if record.at <= highest:
            return []
        # The hub refuses a `since` in the future, which ours is if the clock has gone back.
        since = min(cursor.since, now())
        if record.after > highest:
            log.warning("%s has a gap in the messages from %s", label(self._room), origin)
            cursor.note_gap(origin, record.after)
            await self._save()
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
        parent, extra = None, records.without_local_fields(record.extra)
        earlier = [await trio.to_thread.run_sync(self._find, id) for id in record.comes_after]
        if record.parent:
            parent = await trio.to_thread.run_sync(self._find, record.parent)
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
        after = [each.seq for each in earlier if each]
        draft = _with_extra_if_it_fits(draft, after=after[0] if len(after) == 1 else after)
        if draft.step and record.context:
            # An empty context still counts, and `with_extra` would leave it out.
            draft = _with_extra_if_it_fits(draft, context=dump(record.context) or {"clock": 0})
        drafts.append(draft)
        return [self._dated(each, record.sent_by_our_clock(stored)) for each in drafts]

    def _dated(self, draft: Draft, sent: int) -> Draft:
        """Record when a late import was sent, and whether that makes it history."""
        shared_at = self._link.shared_at.get(self._room, 0)
        # If `shared_at` is in the future, the clock has gone back, and times cannot be compared.
        is_history = sent < shared_at <= now() and not _is_work_for_someone_here(draft)
        if is_history and not draft.step:
            draft = evolve(draft, mentions=())  # History must not wake anyone.
        is_late = now() - sent > _LATE
        return _with_extra_if_it_fits(draft, history=is_history, sent=sent if is_late else None)

    def _find(self, id: str) -> Message | None:
        """Find the local message that has a global id, searching back no further than its `at`."""
        origin, at = split_id(id)
        if origin == self._link.machine:
            found = next(history.after(self._base, self._room, at - 1), None)
        elif 0 < at <= self._cursor.highest.get(origin, 0):
            earlier = history.newest_first(self._base, self._room)
            theirs = (message for message in earlier if message.sender.endswith(f"@{origin}"))
            found = next((message for message in theirs if 0 < split_id(message.id)[1] <= at), None)
        else:
            return None
        return found if found and global_id(found, self._link.machine) == id else None
