"""This module wraps the NATS server for trio code. Every failure is a `Refusal` with its cause.

The client library needs asyncio, so its loop runs in a thread. It is never left to reconnect or to
replace a consumer: doing either in silence can skip records.
"""

import asyncio
import json
import re
import ssl
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import trio
from attrs import frozen
from nats import errors
from nats.aio.client import Client, RawCredentials
from nats.aio.subscription import Subscription
from nats.js import api
from nats.js.errors import APIError, KeyWrongLastSequenceError, NotFoundError

from agent_rooms.core import times
from agent_rooms.core.errors import Refusal
from agent_rooms.core.text import one_line
from agent_rooms.store.base import now
from agent_rooms.store.links import Link

P = ParamSpec("P")
T = TypeVar("T")

STREAM = "AGENT_ROOMS"
SUBJECTS = "agent-rooms"
BUCKET = "agent-rooms"
# How long a stream or a bucket that we make keeps its records. One that exists is used as it is.
MAX_AGE = 7 * times.DAY
# Seconds that the server has for an answer.
TIMEOUT = 5
# Records asked for at once, and so the most that a reader holds.
_BATCH = 64
# All three options are needed to keep the library from connecting again by itself.
_NO_RETRIES: dict[str, Any] = {
    "allow_reconnect": False,
    "max_reconnect_attempts": 1,
    "reconnect_time_wait": 0,
}
# The two parts that a credentials file must have. Without them, the library reads it for ever.
_CREDENTIALS = re.compile(
    r"(?s)BEGIN NATS USER JWT-*\n\S+\n.*BEGIN USER NKEY SEED-*\nSU[A-Z2-7]{56}\n"
)


@frozen
class StreamRecord:
    """This is one record as the server has stored it.

    `time` is on our clock. `last` says that no further record is waiting to be read.
    """

    subject: str
    seq: int
    data: bytes
    time: int = 0
    last: bool = True


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _on_loop(work: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Make an asyncio coroutine callable from trio, by running it on the loop in the thread."""

    @wraps(work)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        done, token = trio.Event(), trio.lowlevel.current_trio_token()

        def tell(_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(done.set)

        async def attempt() -> T | Refusal:
            """Do the work, and return any failure as a `Refusal`.

            It is not raised, because asyncio logs a failure that comes after the caller has left.
            """
            try:
                return await work(*args, **kwargs)
            except (errors.Error, OSError, asyncio.CancelledError) as error:
                return Refusal(_cause(error))

        future = asyncio.run_coroutine_threadsafe(attempt(), _loop())
        future.add_done_callback(tell)
        try:
            await done.wait()
        finally:
            future.cancel()
        if isinstance(result := future.result(), Refusal):
            raise result
        return result

    return call


def _cause(error: BaseException) -> str:
    """Put a failure into words for the person, with the remedy if one is known."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the server's certificate is not trusted ({error.verify_message}); give --ca"
    if isinstance(error, errors.SecureConnWantedError):
        return "the server does not offer TLS"
    if isinstance(error, TimeoutError):
        return f"the server did not answer within {TIMEOUT} s"
    if isinstance(error, errors.NoServersError):
        return "no server could be reached; check the URL, and that nats-server -js is running"
    if isinstance(error, APIError):
        off = "JetStream is off; start the server with -js"
        return f"the server refused: {one_line(error.description)}" if error.description else off
    if "authorization violation" in str(error).lower():
        return "the server refused the token or the credentials, or needs one of them"
    return one_line(str(error).removeprefix("nats: ")) or "the connection was closed"


def _secrets(link: Link) -> dict[str, Any]:
    """Return the options for connecting with the link's token, CA file and credentials.

    The files are read here, since the library blames the server for a missing one.
    """
    options: dict[str, Any] = {"token": link.token or None}
    try:
        what, path = "CA file", link.ca
        if path:
            options["tls"] = ssl.create_default_context(cafile=path)
        what, path = "credentials file", link.credentials
        if path:
            text = Path(path).read_text("utf-8-sig", "replace")
            if not _CREDENTIALS.search(text):
                raise Refusal(f"the credentials file {path} lacks a user's JWT or its seed")
            options["user_credentials"] = RawCredentials(text)
    except OSError as error:
        raise Refusal(f"the {what} {path} cannot be used: {error.strerror}") from None
    return options


class _Client(Client):
    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        """Mend a record's subject and drop its headers before the library parses them.

        A bad subject or bad headers in a stored record would otherwise end the library's read loop.
        """
        subject = subject.decode(errors="replace").encode()
        await super()._process_msg(sid, subject, reply, data, b"" if reply else headers)


class Reader:
    """A reader takes a stream's records in order, and fails if one is missed.

    Its consumer on the server is ours alone, and acknowledges nothing.
    """

    def __init__(self, client: Client, inbox: Subscription, info: api.ConsumerInfo) -> None:
        self._client = client
        self._inbox = inbox
        self._pull = f"$JS.API.CONSUMER.MSG.NEXT.{info.stream_name}.{info.name}"
        self._clock_ahead = now() - times.from_iso(info.created.isoformat())
        self._left_in_pull = self._received = 0

    @_on_loop
    async def next(self) -> StreamRecord:
        """Wait for the next record, and return it.

        The server also answers a pull that finds nothing, so silence means that the link is down.
        """
        while True:
            if not self._left_in_pull:
                pull = json.dumps({"batch": _BATCH, "expires": TIMEOUT * 10**9}).encode()
                await self._client.publish(self._pull, pull, reply=self._inbox.subject)
                self._left_in_pull = _BATCH
            got = await self._inbox.next_msg(2 * TIMEOUT)
            if got.reply:  # A record has a reply subject, and a status from the server has none.
                break
            # Status 408 says only that the pull has expired, so we make another.
            if (got.headers or {}).get("Status") != "408":
                raise Refusal("the stream was removed, or the server is stopping")
            self._left_in_pull = 0
        self._left_in_pull, self._received = self._left_in_pull - 1, self._received + 1
        about = got.metadata
        if about.sequence.consumer != self._received:
            raise Refusal("a record was dropped on its way here")
        time = times.from_iso(about.timestamp.isoformat()) + self._clock_ahead
        # We go by our own inbox, because the server's count of what is left can be wrong.
        last = not self._inbox.pending_msgs
        return StreamRecord(got.subject, about.sequence.stream, got.data, time, last)


class Server:
    def __init__(self) -> None:
        self._client = _Client()
        self._js = self._client.jetstream(timeout=TIMEOUT)
        # How long the stream keeps a record, in microseconds, or 0 if it has no limit.
        self.max_age = 0

    @_on_loop
    async def _connect(self, link: Link) -> None:
        async def ignore(error: Exception) -> None:
            """Ignore an error that the library reports. Any that matters also fails a call."""

        async with asyncio.timeout(TIMEOUT):
            await self._client.connect(link.url, ignore, **_NO_RETRIES, **_secrets(link))
        age = MAX_AGE / times.SECOND
        try:
            stream = await self._js.stream_info(STREAM)
        except NotFoundError:
            stream = await self._js.add_stream(name=STREAM, subjects=[f"{SUBJECTS}.>"], max_age=age)
        self.max_age = int((stream.config.max_age or 0) * times.SECOND)
        try:
            self._bucket = await self._js.key_value(BUCKET)
        except NotFoundError:
            self._bucket = await self._js.create_key_value(bucket=BUCKET, ttl=age)

    @_on_loop
    async def _close(self) -> None:
        await self._client.close()

    @_on_loop
    async def get(
        self, *, seq: int | None = None, subject: str | None = None
    ) -> StreamRecord | None:
        """Return the record at `seq`, or the last one on `subject`, or None if there is none."""
        try:
            found = await self._js.get_msg(STREAM, seq, subject)
        except NotFoundError:
            return None
        return StreamRecord(found.subject or "", found.seq or 0, found.data or b"")

    @_on_loop
    async def publish(self, subject: str, data: bytes, previous: int) -> int | None:
        """Store a record and return its `seq`, or return None if it is too large.

        The server refuses it unless `previous` is the `seq` of the last record on its subject.
        """
        expected = {api.Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(previous)}
        if len(data) > self._client.max_payload - 128:  # The header counts too.
            return None
        return (await self._js.publish(subject, data, headers=expected)).seq

    @_on_loop
    async def follow(self, subject: str, after: int = 0, stream: str = STREAM) -> Reader:
        """Start a reader of the records on `subject` whose `seq` is past `after`."""
        config = api.ConsumerConfig(
            filter_subject=subject,
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=after + 1,
            ack_policy=api.AckPolicy.NONE,
            inactive_threshold=6 * TIMEOUT,
            mem_storage=True,
            num_replicas=1,
        )
        inbox = await self._client.subscribe(self._client.new_inbox())
        return Reader(self._client, inbox, await self._js.add_consumer(stream, config))

    async def watch(self, keys: str) -> Reader:
        """Start a reader of each key's value and later changes. A deleted key has no data."""
        return await self.follow(f"$KV.{BUCKET}.{keys}", stream=f"KV_{BUCKET}")

    @_on_loop
    async def create(self, key: str, value: bytes) -> bytes:
        """Set a key unless it is set, and return what it holds then."""
        try:
            await self._bucket.create(key, value)
        except (KeyWrongLastSequenceError, TimeoutError):
            return (await self._bucket.get(key)).value or b""
        return value

    @_on_loop
    async def put(self, key: str, value: bytes | None) -> None:
        await (self._bucket.put(key, value) if value else self._bucket.delete(key))


@asynccontextmanager
async def open_server(link: Link) -> AsyncIterator[Server]:
    """Connect, and make the stream and the bucket if they are missing."""
    server = Server()
    try:
        await server._connect(link)
        yield server
    finally:
        with trio.move_on_after(1, shield=True), suppress(Refusal):
            await server._close()
