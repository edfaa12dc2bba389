"""The NATS server as trio code uses it: a stream of records, and a bucket of keys.

Every failure is a `UserError`. The library must never recreate a consumer by itself, because doing
so silently can skip records.
"""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from attrs import frozen
from nats.aio.subscription import Subscription
from nats.js import api
from nats.js.errors import APIError, KeyWrongLastSequenceError, NotFoundError

from agent_rooms.bridge import nodes, storage
from agent_rooms.bridge.connection import Connection
from agent_rooms.bridge.dialing import dial, hang_up
from agent_rooms.bridge.links import Link
from agent_rooms.bridge.loop import on_loop
from agent_rooms.bridge.nodes import Node
from agent_rooms.bridge.storage import BUCKET, BUCKET_STREAM, STREAM
from agent_rooms.bridge.storage import SUBJECTS as SUBJECTS
from agent_rooms.clock import awake, now
from agent_rooms.common import times
from agent_rooms.common.awake_time import AwakeTime
from agent_rooms.common.errors import UserError

T = TypeVar("T")

# Seconds to wait for a reply, not counting the time in which a record is in transit.
TIMEOUT = 5
# Disables the library's timeout, because `Connection.call` has its own.
_NEVER = 24 * 3600
# Seconds for which the server keeps an unused reader. A pull may queue behind the largest record.
_READER_KEPT = 120
# Records per pull, and so the most that a reader buffers.
_BATCH = 64
# The bytes allowed for a record's header, which counts towards the server's limits.
_HEADER = 128
# JetStream's error code for a record that is over a stream's `max_msg_size`.
_OVER_MAX_MSG_SIZE = 10054


class TooLarge(UserError):
    """The record exceeds the server's `limit` in bytes. The connection is still usable."""

    def __init__(self, limit: int | None = None) -> None:
        known = f", which takes {limit:,} bytes" if limit else ""
        super().__init__(f"the record is too large for the server{known}")
        self.limit = limit


@frozen
class StreamRecord:
    """A stored record. `time` is on our clock. `last` means that no more are buffered."""

    subject: str
    seq: int
    data: bytes
    time: int = 0
    last: bool = True


class Reader:
    """Reads a stream in order, through a private consumer with no acks. Fails on a gap."""

    def __init__(self, client: Connection, inbox: Subscription, info: api.ConsumerInfo) -> None:
        self._client = client
        self._inbox = inbox
        self._pull = f"$JS.API.CONSUMER.MSG.NEXT.{info.stream_name}.{info.name}"
        self._created = AwakeTime(now(), awake())
        self._clock_ahead = self._created.now - times.from_iso(info.created.isoformat())
        self._left_in_pull = self._received = 0

    @on_loop
    async def next(self) -> StreamRecord:
        """Wait for a record. The server answers even an empty pull, so silence is a failure."""
        while True:
            if not self._left_in_pull:
                pull = json.dumps({"batch": _BATCH, "expires": int(TIMEOUT * 10**9)}).encode()
                await self._client.publish(self._pull, pull, reply=self._inbox.subject)
                self._left_in_pull = _BATCH
            got = await self._client.call(lambda: self._inbox.next_msg(None), 2 * TIMEOUT)
            # If the clock was set, `_clock_ahead` is wrong. A new connection measures it again.
            if self._created.later(now(), awake()).jumps:
                raise UserError("reconnecting, because this machine slept or its clock was set")
            if got.reply:  # A record has a reply subject, and a status from the server has none.
                break
            # Status 408 says only that the pull has expired, so we make another.
            if (got.headers or {}).get("Status") != "408":
                raise UserError("the stream was removed, or the server is stopping")
            self._left_in_pull = 0
        self._left_in_pull, self._received = self._left_in_pull - 1, self._received + 1
        about = got.metadata
        if about.sequence.consumer != self._received:
            raise UserError("a record was dropped on its way here")
        time = times.from_iso(about.timestamp.isoformat()) + self._clock_ahead
        # Use the local buffer, because the server's pending count can be wrong.
        last = not self._inbox.pending_msgs
        return StreamRecord(got.subject, about.sequence.stream, got.data, time, last)


class Server:
    def __init__(self, node: Node, client: Connection) -> None:
        self._node = node
        self._client = client
        self._js = client.jetstream(timeout=_NEVER)
        self._configs: dict[str, api.StreamConfig] = {}
        # How long the stream keeps a record, in microseconds, or 0 if it has no limit.
        self.max_age = 0

    @property
    def discovered(self) -> tuple[Node, ...]:
        return nodes.announced_by(self._node, self._client.announced)

    @property
    def replicas(self) -> int:
        """Return how many nodes keep the stream or the bucket, whichever has fewer."""
        return min(config.num_replicas or 1 for config in self._configs.values())

    async def _ask(self, question: Callable[[], Awaitable[T]]) -> T:
        """Send an idempotent request, repeating it in case the cluster is electing a leader."""
        return await self._client.call(question, 2 * TIMEOUT, repeat=True)

    @on_loop
    async def _prepare(self, replicas: int) -> None:
        for name in (STREAM, BUCKET_STREAM):
            find = partial(storage.find_or_make, self._js, name, replicas)
            self._configs[name] = await self._ask(find)
        self.max_age = int((self._configs[STREAM].max_age or 0) * times.SECOND)
        self._bucket = await self._ask(lambda: self._js.key_value(BUCKET))

    @on_loop
    async def replicate(self, replicas: int) -> None:
        for name, config in self._configs.items():
            if (config.num_replicas or 1) < replicas:
                await storage.replicate(self._client, name, replicas, 2 * TIMEOUT)
                config.num_replicas = replicas

    async def _store(
        self, stream: str, data: bytes, send: Callable[[], Awaitable[T]], *, repeat: bool = False
    ) -> T:
        """Run `send`, which stores `data` in `stream`, and raise `TooLarge` if it cannot fit.

        The server disconnects a client that exceeds `max_payload`, so that is checked first.
        """
        limits = (self._client.max_payload, self._configs[stream].max_msg_size or 0)
        limit = min(limit for limit in limits if limit > 0)
        if len(data) + _HEADER > self._client.max_payload:
            raise TooLarge(limit)
        try:
            with self._client.uploading(len(data)):
                return await self._client.call(send, TIMEOUT, repeat=repeat)
        except APIError as error:
            # The library's error for a key that is already set has no code.
            if getattr(error, "err_code", None) != _OVER_MAX_MSG_SIZE:
                raise
            # If the record is within the limit that we know of, the limit has been lowered since.
            raise TooLarge(limit if len(data) + _HEADER > limit else None) from None

    @on_loop
    async def get(
        self, *, seq: int | None = None, subject: str | None = None
    ) -> StreamRecord | None:
        """Return the record at `seq`, or the last one on `subject`, or None if there is none."""
        try:
            found = await self._ask(lambda: self._js.get_msg(STREAM, seq, subject))
        except NotFoundError:
            return None
        return StreamRecord(found.subject or "", found.seq or 0, found.data or b"")

    @on_loop
    async def publish(self, subject: str, data: bytes, previous: int) -> int:
        """Store a record and return its `seq`. `previous` must be the last `seq` on `subject`."""
        expected = {api.Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(previous)}
        send = partial(self._js.publish, subject, data, headers=expected)
        return (await self._store(STREAM, data, send)).seq

    @on_loop
    async def follow(self, subject: str, after: int = 0, stream: str = STREAM) -> Reader:
        """Start a reader of the records on `subject` whose `seq` is past `after`."""
        config = api.ConsumerConfig(
            filter_subject=subject,
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=after + 1,
            ack_policy=api.AckPolicy.NONE,
            inactive_threshold=_READER_KEPT,
            mem_storage=True,
            num_replicas=1,
        )
        inbox = await self._client.subscribe(self._client.new_inbox())
        info = await self._ask(lambda: self._js.add_consumer(stream, config, timeout=_NEVER))
        return Reader(self._client, inbox, info)

    async def watch(self, keys: str) -> Reader:
        """Start a reader of each key's value and later changes. A deleted key has no data."""
        return await self.follow(f"$KV.{BUCKET}.{keys}", stream=BUCKET_STREAM)

    @on_loop
    async def create(self, key: str, value: bytes) -> bytes:
        """Set a key unless it is already set, and return its value."""
        try:
            send = partial(self._bucket.create, key, value)
            await self._store(BUCKET_STREAM, value, send, repeat=True)
        except (KeyWrongLastSequenceError, TimeoutError):
            return (await self._ask(lambda: self._bucket.get(key))).value or b""
        return value

    @on_loop
    async def put(self, key: str, value: bytes | None) -> None:
        """Set a key, or delete it if `value` is None."""
        if value:
            await self._store(BUCKET_STREAM, value, lambda: self._bucket.put(key, value))
        else:
            await self._client.call(lambda: self._bucket.delete(key), TIMEOUT)


@asynccontextmanager
async def open_server(link: Link, known: Sequence[Node] = ()) -> AsyncIterator[Server]:
    """Connect to one of `known`, or of the link's URLs. Create the stream and bucket if needed."""
    node, client = await dial(link, known or nodes.given(link), TIMEOUT)
    try:
        server = Server(node, client)
        await server._prepare(link.replicas)
        yield server
    finally:
        await hang_up(client)
