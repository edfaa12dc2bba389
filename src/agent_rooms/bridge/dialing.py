"""Connects to one of a link's nodes, with its secrets and TLS.

The library must never choose a node or reconnect by itself: a silent reconnect can skip records.
"""

import asyncio
import re
import ssl
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import trio
from nats import errors
from nats.aio.client import RawCredentials

from agent_rooms.bridge.connection import Connection
from agent_rooms.bridge.links import Link
from agent_rooms.bridge.loop import NO_SERVER, NoAnswer, on_loop
from agent_rooms.bridge.nodes import Node
from agent_rooms.common.errors import UserError

# Seconds before the next node is tried in parallel.
_HEAD_START = 0.5
# All three options are needed to stop the library from reconnecting.
_NO_RETRIES: dict[str, Any] = {
    "allow_reconnect": False,
    "max_reconnect_attempts": 1,
    "reconnect_time_wait": 0,
}
# The two parts that a credentials file must have. Without them, the library reads it for ever.
_CREDENTIALS = re.compile(
    r"(?s)BEGIN NATS USER JWT-*\n\S+\n.*BEGIN USER NKEY SEED-*\nSU[A-Z2-7]{56}\n"
)
# OpenSSL's certificate verification codes.
_OUT_OF_DATE = (9, 10)
_UNKNOWN_AUTHORITY = (2, 18, 19, 20, 21)
_WRONG_NAME = (62, 64)
_STRICT_RULES = range(78, 95)
_CA_WITHOUT_KEY_USAGE = 92


def _secrets(link: Link) -> dict[str, Any]:
    """Return the connect options. Read files here: the library blames the server if one is gone."""
    options: dict[str, Any] = {"token": link.token or None}
    try:
        what, path = "CA file", link.ca
        if path:
            options["tls"] = ssl.create_default_context(cafile=path)
        what, path = "credentials file", link.credentials
        if path:
            text = Path(path).read_text("utf-8-sig", "replace")
            if not _CREDENTIALS.search(text):
                raise UserError(f"the credentials file {path} lacks a user's JWT or its seed")
            options["user_credentials"] = RawCredentials(text)
    except OSError as error:
        raise UserError(f"the {what} {path} cannot be used: {error.strerror}") from None
    return options


def _certificate_error(error: ssl.SSLCertVerificationError, link: Link) -> UserError:
    code, remedy = error.verify_code, "see TLS in docs/reference/nats.md"
    if code == _CA_WITHOUT_KEY_USAGE:
        remedy = (
            "Python requires one from 3.13 on, so make the CA's certificate again from the same "
            "key, adding -addext keyUsage=critical,keyCertSign to openssl req -x509"
        )
    elif code in _STRICT_RULES:
        remedy = f"Python checks this from 3.13 on; {remedy}"
    elif code in _WRONG_NAME:
        remedy = "connect by a name that is in its subjectAltName"
    elif code in _OUT_OF_DATE:
        remedy = "check this machine's clock, or renew the certificate"
    elif code in _UNKNOWN_AUTHORITY:
        remedy = f"it was not signed by the authority in {link.ca}" if link.ca else "give --ca"
    return UserError(f"the server's certificate is not trusted ({error.verify_message}); {remedy}")


async def _attempt(link: Link, node: Node, seconds: float, *, handshake_first: bool) -> Connection:
    async def ignore(error: Exception) -> None:
        """Any error that matters also fails a call."""

    connection, options = Connection(), _NO_RETRIES | _secrets(link)
    options |= {"tls_hostname": node.tls_name or None, "tls_handshake_first": handshake_first}
    try:
        async with asyncio.timeout(seconds):
            await connection.connect(node.url, ignore, **options)
    except BaseException as error:
        with suppress(errors.Error, OSError):
            async with asyncio.timeout(1):
                await connection.close()
        if isinstance(error, ssl.SSLCertVerificationError):
            raise _certificate_error(error, link) from None
        if isinstance(error, TimeoutError):
            raise NoAnswer(seconds) from None
        raise
    return connection


@on_loop
async def _connect(link: Link, node: Node, seconds: float) -> Connection:
    """Connect to one node, retrying with TLS first if it sends no INFO.

    A node usually sends INFO before TLS. One with `handshake_first` stays silent, or disconnects.
    """
    try:
        return await _attempt(link, node, seconds, handshake_first=False)
    except (TimeoutError, errors.Error) as error:
        if isinstance(error, TimeoutError) or "expecting INFO" in str(error):
            with suppress(errors.Error, OSError):
                return await _attempt(link, node, seconds, handshake_first=True)
        raise


@on_loop
async def _close(connection: Connection) -> None:
    await connection.close()


async def hang_up(connection: Connection) -> None:
    """Close a connection, even in a task that has been cancelled."""
    with trio.move_on_after(1, shield=True), suppress(UserError):
        await _close(connection)


async def dial(link: Link, nodes: Sequence[Node], seconds: float) -> tuple[Node, Connection]:
    """Return the first of `nodes` that accepts a login, and the connection to it.

    They are tried in order, each for `seconds`, but a silent one does not block the rest.
    """
    if link.exposure:
        raise UserError(link.exposure)
    reached: list[tuple[Node, Connection]] = []
    failures: dict[Node, UserError] = {}

    async def try_node(node: Node, failed: trio.Event) -> None:
        try:
            reached.append((node, await _connect(link, node, seconds)))
            nursery.cancel_scope.cancel()
        except UserError as error:
            failures[node] = error
            failed.set()

    try:
        async with trio.open_nursery() as nursery:
            for node in nodes:
                nursery.start_soon(try_node, node, failed := trio.Event())
                with trio.move_on_after(_HEAD_START):
                    await failed.wait()
        if reached:
            return reached.pop(0)
    finally:
        for _, spare in reached:
            await hang_up(spare)
    # Prefer the error of a node that answered: it is more specific.
    raise min((failures[node] for node in nodes), key=lambda error: str(error) == NO_SERVER)
