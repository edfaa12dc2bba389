"""The MCP server's entry point."""

import logging
import sys
from collections.abc import Mapping
from typing import NoReturn

import trio

from agent_rooms.bridge.bridge_process import keep_bridge
from agent_rooms.common.convert import Data
from agent_rooms.hub.hub_client import open_hub_client
from agent_rooms.server import jsonrpc
from agent_rooms.server.front import serve_mcp
from agent_rooms.server.lifetime import Lifetime
from agent_rooms.server.session_router import SessionRouter
from agent_rooms.server.stdio import Stdio
from agent_rooms.settings import Settings
from agent_rooms.store.base import Base
from agent_rooms.store.log import log_to

log = logging.getLogger(__name__)

_STDIN, _STDOUT = 0, 1


def serve(base: Base, settings: Settings, environ: Mapping[str, str]) -> NoReturn:
    log_to(base.log)
    sys.stdout = sys.stderr  # A stray print would corrupt the protocol.
    lifetime = Lifetime(_STDIN, _STDOUT)
    try:
        trio.run(_run, base, settings, environ, lifetime)
    except Exception:
        log.exception("the server crashed")
        print(f"agent-rooms: the server crashed. See {base.log}.", flush=True)
    lifetime.exit(1)


async def _run(
    base: Base, settings: Settings, environ: Mapping[str, str], lifetime: Lifetime
) -> None:
    stdio = Stdio(_STDIN, _STDOUT, lifetime.exit)

    async def notify(method: str, params: Data) -> None:
        await stdio.write(jsonrpc.notification(method, params))

    async with open_hub_client(base, server=True) as hub, trio.open_nursery() as nursery:
        nursery.start_soon(keep_bridge, hub)
        await serve_mcp(stdio, SessionRouter(hub, settings, environ, notify, nursery))
