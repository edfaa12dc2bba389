"""A `Publisher` sends one room's local messages to the server, in order, over one connection.

The server takes a record only if we are right about which one is last on our subject. Imported
messages are never published.

A message that the server will never take must not hold up the room. Its sender gets a notice, and
a stand-in crosses in its place: the same record with a short text of ours. So the other machines
see that something was said, replies find their parent, and a task has the same state everywhere.
The notice stays on this machine, and is also how a later connection knows not to try again.
"""

import logging
from itertools import takewhile

import trio
from attrs import evolve

from agent_rooms.bridge import records
from agent_rooms.bridge.records import Record, is_imported, without_local_fields
from agent_rooms.bridge.server import Server, TooLarge
from agent_rooms.client import alerting
from agent_rooms.client.hub_client import HubClient
from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.message import CLOSE, STOP, UNSENT, Draft, Message
from agent_rooms.core.messages.names import HUMAN, label
from agent_rooms.core.words import link_words
from agent_rooms.core.work.remote import global_id
from agent_rooms.queries import history
from agent_rooms.store import badges, links
from agent_rooms.store.base import now
from agent_rooms.store.links import Link

log = logging.getLogger(__name__)


def _stays_here(message: Message) -> bool:
    return is_imported(message) or message.is_unsent_notice


def _notice_id(unsent: Message) -> str:
    return f"{UNSENT}-{unsent.at}"


class Publisher:
    def __init__(
        self, hub: HubClient, server: Server, link: Link, room: str, subject: str, seq: int
    ) -> None:
        """`seq` is that of the last record on our `subject`, or 0 if there is none."""
        self._hub = hub
        self._server = server
        self._link = link
        self._room = room
        self._base = hub.base
        self._subject = subject
        self._seq = seq

    async def run(self, outgoing: trio.MemoryReceiveChannel[Message], start: int) -> None:
        """Publish each local message in turn. `outgoing` has those whose `at` is past `start`."""
        reported = await trio.to_thread.run_sync(self._notice_ids_after, start)
        after = None
        await self._record_sent(start)
        async for message in outgoing:
            if _stays_here(message):
                continue
            if after is None:
                after = await trio.to_thread.run_sync(self._said_before, message)
            record = self._record(message, after)
            if _notice_id(message) in reported:
                await self._publish_stand_in(record)
            elif why := await self._publish(record):
                await self._report(message, why)
                await self._publish_stand_in(record)
            after = message.at
            await self._record_sent(after)

    async def _record_sent(self, at: int) -> None:
        await trio.to_thread.run_sync(links.record_sent, self._base, self._link, self._room, at)

    async def _publish(self, record: Record) -> str:
        """Publish a record and return "", or else return why it can never cross."""
        # The message may have been sent after `unshare`, and must then stay on this machine.
        if links.read(self._base) != self._link:
            raise Refusal("the link has changed")
        data = records.encode(evolve(record, published=now()))
        try:
            records.read_record(data, now())
        except Refusal as fault:
            return link_words.would_be_refused(str(fault))
        try:
            self._seq = await self._server.publish(self._subject, data, self._seq)
        except TooLarge as refusal:
            return link_words.too_large(len(data), refusal.limit)
        return ""

    async def _publish_stand_in(self, record: Record) -> None:
        """Publish a record without its text. If even that fails, the others are told of a gap."""
        if why := await self._publish(evolve(record, text=link_words.stand_in(record.text))):
            log.warning("nothing stands in for a message of %s: %s", label(self._room), why)

    async def _report(self, message: Message, why: str) -> None:
        """Tell a message's sender that it did not cross, or the person if no agent here sent it."""
        log.warning("%s %s did not cross: %s", label(self._room), message.seq, why)
        badge = badges.read(self._base, message.sender) if message.kind == "agent" else None
        notice = Draft(
            room=self._room,
            text=link_words.unsent(message, why),
            id=_notice_id(message),
            since=min(message.at, now()),
            mentions=(badge.name if badge and badge.is_in(self._room) else HUMAN,),
            reply_to=message.seq,
            extra={"notice": UNSENT},
        )
        stored, is_watched = await self._hub.send(notice)
        await alerting.alert_of(self._base, stored, is_watched)

    def _notice_ids_after(self, at: int) -> set[str]:
        later = history.after(self._base, self._room, at)
        return {message.id for message in later if message.is_unsent_notice}

    def _said_before(self, message: Message) -> int:
        """Return the `at` of our previous message since sharing began, published or not."""
        earlier = history.newest_first(self._base, self._room, message.seq)
        shared = takewhile(lambda other: other.at > self._link.rooms[self._room], earlier)
        return next((other.at for other in shared if not _stays_here(other)), 0)

    def _record(self, message: Message, after: int) -> Record:
        parent = history.message(self._base, self._room, message.reply_to)
        earlier = history.message(self._base, self._room, message.after)
        return Record(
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
            follows=global_id(earlier, self._link.machine) if earlier else None,
            extra=without_local_fields(message.extra),
        )
