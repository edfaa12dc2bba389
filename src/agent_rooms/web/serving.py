"""Opens the port, and runs the page's server beside a hub client."""

import errno
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import cast

import trio
from attrs import frozen
from hypercorn.config import Config
from hypercorn.trio import serve
from hypercorn.typing import ASGIFramework

from agent_rooms.bridge.bridge_process import keep_bridge
from agent_rooms.common import installation
from agent_rooms.common.errors import UserError
from agent_rooms.hub.hub_client import open_hub_client
from agent_rooms.store.base import Base
from agent_rooms.store.flock import FileLock
from agent_rooms.supervisor import page_address
from agent_rooms.web import views
from agent_rooms.web.addresses import LOOPBACK, Addresses
from agent_rooms.web.app import Routes
from agent_rooms.web.guard import guarded
from agent_rooms.web.live import Live
from agent_rooms.web.pairing import Pairings
from agent_rooms.web.prompts import Prompts


@frozen
class Site:
    addresses: Addresses
    pairings: Pairings
    lock: FileLock

    async def until_deleted(self) -> None:
        """Return once the base folder has gone, and with it the pairings and the socket."""
        while self.lock.is_in_place():
            await trio.sleep(2)

    def new_pairing_address(self) -> str:
        """The secret is in the fragment, which a browser sends to no proxy and no log."""
        return f"{self.addresses.public or self.addresses.local}/#pair={self.pairings.new_secret()}"


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        why = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be opened ({error})"
        raise UserError(f"Port {port} {why}. Choose another with --port.") from None


def _config(listener: socket.socket) -> Config:
    config = Config()
    config.bind = [f"fd://{listener.detach()}"]
    config.errorlog = logging.getLogger(__name__)
    config.include_server_header = False
    config.graceful_timeout = 0
    return config


@asynccontextmanager
async def open_site(
    base: Base, port: int, public: str, *, takes_approvals: bool
) -> AsyncIterator[Site]:
    installation.preload_modules()
    views.compile_templates()
    with page_address.published(base, public) as lock, _listen(port) as listener:
        addresses = Addresses(listener.getsockname()[1], public)
        async with open_hub_client(base) as hub, trio.open_nursery() as nursery:
            live, pairings = Live(hub), Pairings(base)
            prompts = Prompts(base, live.notify)
            app = guarded(Routes(hub, live, pairings, prompts).application(), addresses)
            nursery.start_soon(live.run)
            nursery.start_soon(keep_bridge, hub)
            if takes_approvals:
                await nursery.start(prompts.listen)
            await nursery.start(partial(serve, cast(ASGIFramework, app), _config(listener)))
            yield Site(addresses, pairings, lock)
            nursery.cancel_scope.cancel()
