"""A `Publisher` sends one room's local messages to the server, in order, over one connection.

The server accepts a record only if it names the previous record on our subject. Imported messages
are never published.

A message that the server will never accept must not block the room. Its sender gets a notice, and
the same record is published with a placeholder text. So replies still find their parent, and a task
has the same state everywhere. The notice stays local, and stops later connections from retrying.

Progress is also stored locally. Removal keeps the messages past that point, and the next connection
starts there if the server's records have expired.
"""

import logging
from itertools import takewhile
from typing import NoReturn

import trio
from attrs import evolve

from agent_rooms.bridge import link_words, links, records, unsent
from agent_rooms.bridge.damage import DamageCheck
from agent_rooms.bridge.links import Link
from agent_rooms.bridge.records import Record, without_local_fields
from agent_rooms.bridge.server import Server, TooLarge
from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.messages import history
from agent_rooms.messages.message import CLOSE, STOP, UNSENT, Draft, Message
from agent_rooms.messages.names import is_remote, label
from agent_rooms.tasks import task_lookup
from agent_rooms.tasks.remote import global_id
from agent_rooms.tasks.task import Context

log = logging.getLogger(__name__)


def _notice_id(message: Message) -> str:
    return f"{UNSENT}-{message.at}"


class Publisher:
    def __init__(self, hub: HubClient, server: Server, link: Link, room: str, subject: str) -> None:
        self._hub = hub
        self._server = server
        self._link = link
        self._room = room
        self._base = hub.base
        self._subject = subject
        self._check_damage = DamageCheck(hub.base, room)
        # The `seq` and the `at` of the last record on our subject, or 0 if there is none.
        self._seq = self._last_at = 0
        # The `at` up to which the local messages need no publishing.
        self.sent = 0
        self._advanced = trio.Event()

    async def find_start(self, again_after: int | None) -> None:
        """Set and store `sent`. Another machine lacks our expired records after `again_after`."""
        if last := await self._server.get(subject=self._subject):
            records.check_ours(self._link, last.data)
            self._seq, self._last_at = last.seq, records.read_record(last.data, now()).at
            start = self._last_at
        else:
            # Publish the unsent messages, and any that the stream lost before they expired.
            recorded = links.recorded_as_sent(self._base, self._link, self._room) or 0
            expired = now() - self._server.max_age if self._server.max_age else 0
            start = min(recorded, expired, recorded if again_after is None else again_after)
        self.sent = max(start, self._link.rooms[self._room])
        await self._record_sent()

    async def run(self, outgoing: trio.MemoryReceiveChannel[Message]) -> None:
        """Publish each local message in turn. `outgoing` has those whose `at` is past `sent`."""
        reported = await trio.to_thread.run_sync(self._notice_ids_after, self.sent)
        after = None
        async for message in outgoing:
            if is_remote(message.sender):
                continue
            if not message.is_unsent_notice:
                if after is None:
                    after = await trio.to_thread.run_sync(self._previous_at, message)
                record = await self._record(message, after)
                self._check_damage()
                if _notice_id(message) in reported:
                    await self._publish_placeholder(record)
                elif why := await self._publish(record):
                    await self._report(message, why)
                    await self._publish_placeholder(record)
                after = message.at
            else:
                self._check_damage()
            self.sent = message.at
            self._advanced.set()

    async def keep_recording(self) -> NoReturn:
        """Store `sent` whenever it moves. Publishing does not wait for the disk."""
        while True:
            await self._advanced.wait()
            self._advanced = trio.Event()
            await self._record_sent()

    async def _record_sent(self) -> None:
        arguments = self._base, self._link, self._room
        if self.sent != links.recorded_as_sent(*arguments):
            await trio.to_thread.run_sync(links.record_sent, *arguments, self.sent)

    async def _publish(self, record: Record) -> str:
        """Publish a record and return "", or return why it can never be published."""
        # The message may have been sent after `unshare`, and must then stay on this machine.
        if links.read(self._base) != self._link:
            raise UserError("the link has changed")
        data = records.encode(evolve(record, published=now()))
        try:
            records.read_record(data, now())
        except UserError as error:
            return link_words.would_be_refused(str(error))
        try:
            self._seq = await self._server.publish(self._subject, data, self._seq)
        except TooLarge as error:
            return link_words.too_large(len(data), error.limit)
        return ""

    async def _publish_placeholder(self, record: Record) -> None:
        """Publish a record without its text. If that fails too, other machines report a gap."""
        if why := await self._publish(evolve(record, text=link_words.placeholder(record.text))):
            log.warning("nothing stands in for a message of %s: %s", label(self._room), why)

    async def _report(self, message: Message, why: str) -> None:
        log.warning("%s %s did not cross: %s", label(self._room), message.seq, why)
        notice = Draft(
            room=self._room,
            text=link_words.unsent(message, why),
            id=_notice_id(message),
            since=min(message.at, now()),
            reply_to=message.seq,
        )
        await unsent.tell(self._hub, unsent.notice_recipient(self._base, message), notice)

    def unreported(self, after: int, until: int) -> list[Message]:
        """Return our messages with `after < at <= until`, except those reported as too large."""
        reported = self._notice_ids_after(after)
        ours = unsent.outgoing(self._base, self._room, after, until)
        return [message for message in ours if _notice_id(message) not in reported]

    def _notice_ids_after(self, at: int) -> set[str]:
        later = history.after(self._base, self._room, at)
        return {message.id for message in later if message.is_unsent_notice}

    def _previous_at(self, message: Message) -> int:
        """Return the `at` of our previous message, whether it was published, removed or neither."""
        earlier = history.newest_first(self._base, self._room, message.seq)
        floor = max(self._last_at, self._link.rooms[self._room])
        shared = takewhile(lambda other: other.at > floor, earlier)
        return next(
            (other.at for other in shared if not unsent.is_local_only(other)), self._last_at
        )

    def _context(self, message: Message, parent: Message | None) -> Context | None:
        asked = message if message.step == "new" else parent
        if asked is None or asked.step != "new":
            return None
        return task_lookup.book_of(self._base, asked, message.at).contexts.get(message.seq)

    async def _record(self, message: Message, after: int) -> Record:
        parent = history.message(self._base, self._room, message.reply_to)
        found = (history.message(self._base, self._room, seq) for seq in message.after)
        earlier = [global_id(each, self._link.machine) for each in found if each]
        context = None
        if message.step:
            context = await trio.to_thread.run_sync(self._context, message, parent)
        return Record(
            v=records.FORMAT,
            machine=self._link.id,
            at=message.at,
            after=after,
            sent=message.time,
            sender=message.author,
            kind=message.kind,  # type: ignore[arg-type]
            text=message.text,
            mentions=message.mentions,
            parent=global_id(parent, self._link.machine) if parent else None,
            depth=message.depth,
            brake=message.brake if message.brake in (CLOSE, STOP) else None,
            follows=next(iter(earlier), None),
            also_follows=tuple(earlier[1:]),
            extra=without_local_fields(message.extra),
            context=context,
        )
