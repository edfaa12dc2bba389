"""Putting the server together."""

import logging
import os
import sys
from collections.abc import Mapping
from typing import NoReturn

import trio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.runner import serve_loop

from agent_rooms import __version__
from agent_rooms.agent.session import Session
from agent_rooms.client.link import open_link
from agent_rooms.core.words import guide
from agent_rooms.mcp_server import dispatch
from agent_rooms.mcp_server.delivery import Router
from agent_rooms.mcp_server.inbox import Inbox
from agent_rooms.mcp_server.lifetime import Lifetime
from agent_rooms.mcp_server.stdio import LAST_CALLS, Stdio
from agent_rooms.mcp_server.tools import TOOLS, Context
from agent_rooms.settings import Settings
from agent_rooms.store.base import Base
from agent_rooms.store.log import log_to

log = logging.getLogger(__name__)

_STDIN, _STDOUT = 0, 1


def serve(base: Base, settings: Settings, environ: Mapping[str, str]) -> NoReturn:
    log_to(base.log)
    sys.stdout = sys.stderr  # Nothing but protocol may reach the real one.
    lifetime = Lifetime(_STDIN, _STDOUT)
    try:
        trio.run(_run, base, settings, environ, lifetime)
    except Exception:
        log.exception("the server crashed")
        print(f"agent-rooms: the server crashed. See {base.log}.", flush=True)
    lifetime.leave(1)


async def _run(
    base: Base, settings: Settings, environ: Mapping[str, str], lifetime: Lifetime
) -> None:
    stdio = Stdio(_STDIN, _STDOUT, lifetime.leave)
    router = Router(settings.delivery, stdio.write)
    project = environ.get("CLAUDE_PROJECT_DIR") or os.getcwd()
    async with open_link(base, server=True) as link, trio.open_nursery() as nursery:
        session = Session(link, settings, router, project)
        if path := environ.get("CLAUDE_CODE_MESSAGING_SOCKET"):
            token = environ.get("CLAUDE_CODE_MESSAGING_TOKEN")
            router.inbox = Inbox(path, token, session.withdraw, session.reach_changed)
            nursery.start_soon(router.inbox.run)
        nursery.start_soon(session.run)
        nursery.start_soon(lifetime.leave_after_hangup, _STDIN, 2 * LAST_CALLS)
        nursery.start_soon(lifetime.leave_after_hangup, _STDOUT, 0)
        server = _sdk_server(Context(session, router))
        options = server.create_initialization_options(
            experimental_capabilities={"claude/channel": {}}
        )
        # Unlike `Server.run`, this refuses `server/discover`. Claude Code then falls back to
        # `initialize`, the only handshake after which it registers a channel.
        await serve_loop(server, stdio, stdio, lifespan_state=None, init_options=options)
        lifetime.leave()


def _sdk_server(context: Context) -> Server[None]:
    async def list_tools(
        request: ServerRequestContext[None], params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[dispatch.describe(*tool) for tool in TOOLS.items()])

    async def call_tool(
        request: ServerRequestContext[None], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if client := request.session.client_params:
            context.router.host = client.client_info.name
        if context.router.inbox:
            context.router.inbox.heeded()
        return await dispatch.call(context, params.name, params.arguments or {})

    server: Server[None] = Server(
        "agent-rooms",
        version=__version__,
        instructions=guide.INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    server.middleware.clear()  # The default opens a tracing span for each request.
    return server
