"""The `web` command serves the page, and prints the addresses that pair a browser with it."""

import os
import sys
from contextlib import suppress

import click
import segno
import trio

from agent_rooms.cli import common
from agent_rooms.common.errors import UserError
from agent_rooms.messages.quoting import count
from agent_rooms.web import addresses, pairing
from agent_rooms.web.serving import Site, open_site


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=7466,
    help="The port on 127.0.0.1. The default is 7466, and 0 picks a free one.",
)
@click.option("--url", default="", help="The https address of your tunnel or proxy to that port.")
@click.option("--approvals", is_flag=True, help="Let the page answer Claude Code's prompts.")
@click.option("--forget", is_flag=True, help="Unpair every browser, and exit.")
def web(port: int, url: str, approvals: bool, forget: bool) -> None:
    """It shows your inbox, the rooms, the tasks and the agents, and runs until you press Ctrl-C.

    It prints an address that pairs one browser. A paired browser speaks as you.
    """
    if common.sender_kind(0) != "human":
        raise UserError("A paired browser speaks as you, so only you can run web, at a terminal.")
    base = common.open_base()
    if forget:
        common.write(f"Unpaired {count(pairing.forget_all(base), 'browser')}.")
        return
    public = addresses.parse_url(url) if url else ""

    async def serve() -> None:
        async with open_site(base, port, public, takes_approvals=approvals) as site:
            common.report(f"Serving at {site.addresses.in_words()}. Press Ctrl-C to stop.")
            if approvals:
                common.report("A browser that you pair now can answer Claude Code's prompts.")
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_keep_pairing, site)
                await site.until_deleted()
                nursery.cancel_scope.cancel()

    trio.run(serve)
    raise UserError(f"{base.web} was deleted, with its pairings. Run web again.")


async def _keep_pairing(site: Site) -> None:
    _print_pairing_address(site)
    while await _was_enter_pressed():
        _print_pairing_address(site)


def _print_pairing_address(site: Site) -> None:
    address = site.new_pairing_address()
    common.report("\nOpen this address to pair one browser. It works once, within 10 minutes:\n")
    if site.addresses.public:
        segno.make(address, error="l").terminal(sys.stdout, border=2, compact=True)
    common.report(f"{address}\n")
    if not site.addresses.public:
        common.report("For a phone and a QR code, give --url the address of a tunnel to this port.")
    common.report("Press Enter for a new address.")


async def _was_enter_pressed() -> bool:
    """Wait for a line. Return False at the end of the input."""
    while True:
        await trio.lowlevel.wait_readable(0)
        if not _is_in_the_background():
            with suppress(OSError):
                return bool(os.read(0, 4096))
            return False
        await trio.sleep(1)  # Reading now would suspend this process.


def _is_in_the_background() -> bool:
    with suppress(OSError):
        return os.tcgetpgrp(0) != os.getpgrp()
    return False
