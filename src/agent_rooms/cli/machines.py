"""These commands link this machine to others through NATS, and choose the rooms to share."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

import click
import trio
from attrs import evolve

from agent_rooms.bridge import need_extra
from agent_rooms.cli import common
from agent_rooms.client.bridge_process import wait_for_lock
from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.names import (
    HUMAN,
    RESERVED,
    did_you_mean,
    label,
    near,
    parse_name,
    parse_room,
    parties,
)
from agent_rooms.queries import history, machines, roster
from agent_rooms.store import links
from agent_rooms.store.base import Base, remove
from agent_rooms.store.links import Link

_WHAT_CROSSED = "What has crossed stays where it is, and what has not is no longer sent."


def _parse_url(typed: str) -> str:
    """Check a server's URL, and return it with its scheme and port filled in.

    A refusal never repeats what was typed, because that may hold a secret.
    """
    if "@" in typed:
        raise Refusal("Other users can see a secret in the URL. Use --token-file or --creds.")
    with suppress(ValueError):
        parts = urlsplit(typed.strip() if "://" in typed else f"nats://{typed.strip()}")
        host = parts.hostname or ""
        has_extras = parts.path.strip("/") or parts.query or parts.fragment
        if parts.scheme in ("nats", "tls") and re.fullmatch(r"[\w.:-]+", host) and not has_extras:
            if ":" in host:  # An IPv6 address needs its brackets back.
                host = f"[{host}]"
            return f"{parts.scheme}://{host}:{parts.port or 4222}"
    raise Refusal("The URL must look like nats://HOST:4222 or tls://HOST:4222.")


def _read_token(file: str | None) -> str:
    """Read the token from a file, from stdin if the file is `-`, or else from the environment."""
    if file is None:
        return os.environ.get("AGENT_ROOMS_TOKEN", "").strip()
    if file == "-" and os.isatty(0):
        return str(click.prompt("Token", hide_input=True)).strip()
    try:
        with click.open_file(os.path.expanduser(file), encoding="utf-8-sig") as opened:
            token = str(opened.read()).strip()
    except (OSError, ValueError):
        # The file's name is not shown, because it may be the token itself, given by mistake.
        raise Refusal("--token-file must name a text file that can be read, or be -.") from None
    if not token:
        raise Refusal("The token file is empty.")
    return token


def _absolute(path: str | None) -> str:
    return os.path.abspath(os.path.expanduser(path)) if path else ""


def _check(link: Link) -> None:
    """Try the link's server, and refuse with the reason if it cannot be used."""
    need_extra()
    from agent_rooms.bridge.bridge import check

    try:
        trio.run(check, link)
    except Refusal as refusal:
        raise Refusal(f"Cannot use {link.url}: {refusal}.") from None


def findings(base: Base) -> Iterator[machines.Finding]:
    """Yield what `doctor` should say about the link.

    A running bridge records its health in the files. With no bridge, the server is tried here.
    """
    yield from machines.findings(base)
    if (link := links.read(base)) and not links.has_bridge(base):
        try:
            _check(link)
            yield "ok", f"The server at {link.url} answers."
        except Refusal as refusal:
            yield "fail", str(refusal)


@click.command()
@click.argument("url")
@click.option("--machine", required=True, metavar="LABEL", help="This machine's name: api@LABEL.")
@click.option("--token-file", metavar="FILE", help="A file with the token, or - to be asked.")
@click.option("--creds", metavar="FILE", help="A NATS credentials file.")
@click.option("--ca", metavar="FILE", help="The certificate of the server's own authority.")
def connect(
    url: str, machine: str, token_file: str | None, creds: str | None, ca: str | None
) -> None:
    """The token may also be in AGENT_ROOMS_TOKEN."""
    need_extra()
    base = common.open_base()
    link = Link(
        url=_parse_url(url),
        machine=parse_name(machine, allow=RESERVED),
        token=_read_token(token_file),
        credentials=_absolute(creds),
        ca=_absolute(ca),
        id=links.machine_id(base),
    )
    if link.exposes_secret:
        click.echo(f"agent-rooms: warning: {machines.EXPOSED}", err=True)
    _check(link)
    if old := links.read(base):
        # The shared rooms are kept. If the label has changed, each starts again from its newest
        # message, because all that was sent under the old label would otherwise be sent again.
        heads = history.heads(base, old.rooms)
        link = evolve(link, rooms=old.rooms if old.machine == link.machine else heads)
    links.write(base, link)
    shared = ", ".join(map(label, link.rooms))
    following = f"Shared: {shared}." if shared else "Next: agent-rooms share ROOM"
    common.write(f"Linked to {link.url} as {link.machine}. {following}")


@click.command()
@click.argument("room", shell_complete=common.complete_room)
def share(room: str) -> None:
    base = common.open_base()
    link, room = links.require(base), parse_room(room, HUMAN)
    if parties(room):
        raise Refusal("Direct conversations stay on this machine.")
    links.write(base, evolve(link, rooms=history.heads(base, [room]) | link.rooms))
    common.write(
        f"Sharing {label(room)} from now on. Whoever can publish to the server can speak in it."
    )
    if (similar := roster.similar_if_new(base, room)) is not None:
        common.write(f"{label(room)} is new here." + did_you_mean(map(label, similar)))


@click.command()
@click.argument("room", shell_complete=common.complete_room)
def unshare(room: str) -> None:
    base = common.open_base()
    link, room = links.require(base), parse_room(room, HUMAN)
    if room not in link.rooms:
        matches = map(label, near(room, link.rooms))
        raise Refusal(f"{label(room)} is not shared." + did_you_mean(matches))
    links.write(base, evolve(link, rooms={r: at for r, at in link.rooms.items() if r != room}))
    common.write(f"{label(room)} is no longer shared. {_WHAT_CROSSED}")


@click.command()
def disconnect() -> None:
    base = common.open_base()
    if not base.link.exists():
        common.write("There is no link.")
        return
    link = links.read(base)
    remove(base.link)
    # Tell the other machines that this one has left. If that fails, they list it as offline.
    with suppress(Refusal):
        need_extra()
        from agent_rooms.bridge.bridge import leave

        if link:
            trio.run(leave, link)
    common.write(f"The link is removed. {_WHAT_CROSSED}")


@click.command()
def bridge() -> None:
    need_extra()
    from agent_rooms.bridge.bridge import carry

    base = common.open_base()
    link = links.require(base)
    if links.has_bridge(base):
        common.write("Another bridge is running. This one takes over when it ends.", flush=True)

    async def run() -> None:
        while (lock := await wait_for_lock(base)) is not None:
            common.write(f"Carrying the shared rooms to {link.url}. Ctrl-C stops it.", flush=True)
            await carry(base, lock)
            lock.release()

    trio.run(run)
