"""The official MCP SDK, which validates and serves a model's tool calls."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn

import trio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.connection import Connection
from mcp.server.runner import serve_connection
from mcp.shared.direct_dispatcher import create_direct_dispatcher_pair

from agent_rooms.common.convert import Data
from agent_rooms.server.service import Service


async def start_sdk(
    nursery: trio.Nursery, service: Service, hello: Data
) -> Callable[[Data], Awaitable[Data]]:
    """Replay the handshake, and return the function that answers a `tools/call`.

    A call runs in its caller's task, so cancelling that task cancels the tool.
    """

    async def call_tool(
        request: ServerRequestContext[None], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        meta = (request.params or {}).get("_meta") or {}
        text, failed = await service.call(params.name, params.arguments or {}, meta)
        content = types.TextContent(type="text", text=text)
        return types.CallToolResult(content=[content], is_error=failed)

    async def answer(params: Data) -> Data:
        try:
            return {"result": await ours.send_raw_request("tools/call", params)}
        except MCPError as error:
            return {"error": error.error.model_dump(exclude_none=True)}

    server: Server[None] = Server("agent-rooms", on_call_tool=call_tool)
    server.middleware.clear()  # The default traces each request.
    ours, theirs = create_direct_dispatcher_pair(raise_handler_exceptions=False)
    serve = partial(serve_connection, connection=Connection.for_loop(theirs), lifespan_state=None)
    await nursery.start(serve, server, theirs)
    await nursery.start(ours.run, _unexpected, _unexpected)
    await ours.send_raw_request("initialize", hello)
    await ours.notify("notifications/initialized", None)
    return answer


async def _unexpected(*message: object) -> NoReturn:
    raise NotImplementedError("This server sends nothing through the SDK.")
