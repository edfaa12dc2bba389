"""The benchmark's floor: the smallest default `mcp` server, whose one tool pushes its text back."""

from typing import Any

import trio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server


async def call_tool(context, params):
    push = {"content": params.arguments["text"], "meta": {}}
    notification = types.Notification[dict[str, Any], str]
    await context.session.send_notification(
        notification(method="notifications/claude/channel", params=push)
    )
    return types.CallToolResult(content=[types.TextContent(type="text", text="sent")])


async def list_tools(context, params):
    tool = types.Tool(name="send_message", input_schema={"type": "object"})
    return types.ListToolsResult(tools=[tool])


async def main():
    server = Server("floor", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


if __name__ == "__main__":
    trio.run(main)
