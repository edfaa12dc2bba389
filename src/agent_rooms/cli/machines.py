"""The commands that link this machine to others through NATS and choose the shared rooms."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import click
import trio
from attrs import evolve

from agent_rooms.bridge import links, machines, nodes, require_nats, unsent
from agent_rooms.bridge.bridge_process import wait_for_lock
from agent_rooms.bridge.links import Link
from agent_rooms.bridge.nodes import Node
from agent_rooms.cli import common
from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.hub.hub_client import open_hub_client
from agent_rooms.messages import history
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import (
    HUMAN,
    RESERVED,
    did_you_mean,
    label,
    near,
    parse_name,
    parse_room,
    parties,
)
from agent_rooms.messages.quoting import count
from agent_rooms.session import roster
from agent_rooms.store.base import Base

# Seconds that a healthy bridge gets to publish pending messages before sharing ends.
_CATCH_UP = 3.0


def _read_token(file: str | None) -> str:
    if file is None:
        return os.environ.get("AGENT_ROOMS_TOKEN", "").strip()
    if file == "-" and os.isatty(0):
        return str(click.prompt("Token", hide_input=True)).strip()
    try:
        with click.open_file(os.path.expanduser(file), encoding="utf-8-sig") as opened:
            token = str(opened.read()).strip()
    except (OSError, ValueError):
        # The file's name is not shown, because it may be the token itself, given by mistake.
        raise UserError("--token-file must name a text file that can be read, or be -.") from None
    if not token:
        raise UserError("The token file is empty.")
    return token


def _absolute(path: str | None) -> str:
    return os.path.abspath(os.path.expanduser(path)) if path else ""


def _parse_urls(typed: tuple[str, ...]) -> list[str]:
    words = [word for each in typed for word in each.split(",") if word.strip()]
    return list(dict.fromkeys(map(links.parse_url, words or [""])))


@contextmanager
def _server_errors(link: Link) -> Iterator[None]:
    require_nats()
    try:
        yield
    except UserError as error:
        raise UserError(f"Cannot use {link.where}: {error}.") from None


def _join(base: Base, link: Link) -> tuple[str, tuple[Node, ...]]:
    """Connect to a new link's server. Return a warning, if any, and the nodes it announced."""
    with _server_errors(link):
        from agent_rooms.bridge.bridge import join

        return trio.run(join, base, link)


def _stop_sending(
    base: Base, link: Link, rooms: Collection[str], change_link: Callable[[], None], why: str
) -> str:
    """Call `change_link`, which ends publishing in `rooms`, and notify the affected senders.

    Return a sentence with the number of unsent messages, or "" if there were none.
    """

    def waiting(room: str) -> Iterator[Message]:
        sent = max(link.rooms[room], links.recorded_as_sent(base, link, room) or 0)
        return unsent.outgoing(base, room, sent)

    async def run() -> int:
        with trio.move_on_after(_CATCH_UP):
            while not machines.link_problem(base) and any(any(waiting(room)) for room in rooms):
                await trio.sleep(0.02)
        change_link()
        left = [messages for room in rooms if (messages := list(waiting(room)))]
        if left:
            async with open_hub_client(base) as hub:
                for messages in left:
                    await unsent.notify_senders(hub, messages, "the other machines", why)
        return sum(map(len, left))

    if number := trio.run(run):
        return f" {count(number, 'message')} had not been sent, and each sender has been told."
    return ""


def findings(base: Base) -> Iterator[machines.Finding]:
    """Yield `doctor`'s findings about the link.

    A running bridge records its health on disk. If none is running, this connects to the server.
    """
    yield from machines.findings(base)
    if (link := links.read(base)) and not link.exposure and not links.has_bridge(base):
        try:
            with _server_errors(link):
                from agent_rooms.bridge.bridge import check

                advice = trio.run(check, base, link)
            yield "ok", f"The server at {link.where} answers."
            if advice:
                yield "warn", advice
        except UserError as error:
            yield "fail", str(error)


@click.command()
@click.argument("urls", nargs=-1, required=True, metavar="URL...")
@click.option("--machine", required=True, metavar="LABEL", help="This machine's name: api@LABEL.")
@click.option("--token-file", metavar="FILE", help="A file with the token, or - to be asked.")
@click.option("--creds", metavar="FILE", help="A NATS credentials file.")
@click.option("--ca", metavar="FILE", help="The certificate of the server's own authority.")
@click.option(
    "--no-tls", is_flag=True, help="Send the secret without TLS, on a VPN or a private network."
)
@click.option(
    "--replicas",
    type=click.IntRange(1, 5),
    default=1,
    metavar="N",
    help="How many of a cluster's nodes keep the rooms. It is never lowered.",
)
def connect(
    urls: tuple[str, ...],
    machine: str,
    token_file: str | None,
    creds: str | None,
    ca: str | None,
    no_tls: bool,
    replicas: int,
) -> None:
    """Several URLs are nodes of one cluster. The token may also be in AGENT_ROOMS_TOKEN."""
    require_nats()
    base = common.open_base()
    url, *more_urls = _parse_urls(urls)
    link = Link(
        url=url,
        more_urls=tuple(more_urls),
        replicas=replicas,
        machine=parse_name(machine, allow=RESERVED),
        token=_read_token(token_file),
        credentials=_absolute(creds),
        ca=_absolute(ca),
        no_tls=no_tls,
        id=links.machine_id(base),
    )
    if link.exposure:
        raise UserError(f"Not linked: {link.exposure}.")
    advice, discovered = _join(base, link)
    if advice:
        click.echo(f"agent-rooms: warning: {advice}", err=True)
    if old := links.read(base):
        # Keep the shared rooms. If the label changed, restart each from its newest message,
        # or everything sent under the old label would be sent again.
        heads = history.heads(base, old.rooms)
        rooms = old.rooms if old.machine == link.machine else heads
        link = evolve(link, rooms=rooms, shared_at=old.shared_at)
    write, left = partial(links.write, base, link), ""
    if old and old.machine != link.machine:
        left = _stop_sending(base, old, old.rooms, write, "this machine's label was changed")
    else:
        write()
    nodes.remember(base, link, discovered)
    shared = ", ".join(map(label, link.rooms))
    next_step = f"Shared: {shared}." if shared else "Next: agent-rooms share ROOM"
    common.write(f"Linked to {link.where} as {link.machine}.{left} {next_step}")


@click.command()
@click.argument("room", shell_complete=common.complete_room)
def share(room: str) -> None:
    base = common.open_base()
    link, room = links.require(base), parse_room(room, HUMAN)
    if parties(room):
        raise UserError("Direct conversations stay on this machine.")
    if room not in link.rooms:
        rooms, shared_at = link.rooms | history.heads(base, [room]), link.shared_at | {room: now()}
        links.write(base, evolve(link, rooms=rooms, shared_at=shared_at))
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
        raise UserError(f"{label(room)} is not shared." + did_you_mean(matches))
    rooms = {other: at for other, at in link.rooms.items() if other != room}
    shared_at = {other: at for other, at in link.shared_at.items() if other != room}
    write = partial(links.write, base, evolve(link, rooms=rooms, shared_at=shared_at))
    left = _stop_sending(base, link, [room], write, "the room is no longer shared")
    common.write(f"{label(room)} is no longer shared.{left}")


@click.command()
def disconnect() -> None:
    base = common.open_base()
    if not base.link.exists():
        common.write("There is no link.")
        return
    delete, left = partial(base.delete, base.link), ""
    if link := links.read(base):
        left = _stop_sending(base, link, link.rooms, delete, "the link was removed")
    else:
        delete()
    # Tell the other machines that this one has left. If that fails, they list it as offline.
    with suppress(UserError):
        require_nats()
        from agent_rooms.bridge.bridge import leave

        if link:
            trio.run(leave, base, link)
    common.write(f"The link is removed.{left}")


@click.command()
def bridge() -> None:
    require_nats()
    from agent_rooms.bridge.bridge import carry

    base = common.open_base()
    link = links.require(base)
    if links.has_bridge(base):
        common.write("Another bridge is running. This one takes over when it ends.", flush=True)

    async def run() -> None:
        while (lock := await wait_for_lock(base)) is not None:
            common.write(
                f"Syncing the shared rooms with {link.where}. Ctrl-C stops it.", flush=True
            )
            await carry(base, lock)
            lock.release()

    trio.run(run)
