"""Between the SDK and the tools: their schemas, and what every call has in common."""

import logging
from typing import Any, Literal, get_args, get_origin

import attrs
from mcp import types

from agent_rooms.core.convert import Data, load_typed
from agent_rooms.core.errors import Refusal, explain
from agent_rooms.core.names import did_you_mean, near
from agent_rooms.core.text import well_formed
from agent_rooms.core.words import guide, results
from agent_rooms.core.words.quoting import brief
from agent_rooms.mcp_server.tools import TOOLS, Context, Tool, WaitForMessages

log = logging.getLogger(__name__)

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


def _fields(tool: type[Tool]) -> dict[str, "attrs.Attribute[Any]"]:
    return attrs.fields_dict(tool)  # type: ignore[arg-type]  # Every subclass is an attrs class.


def _property(kind: Any) -> Data:
    if get_origin(kind) is Literal:
        return {"type": "string", "enum": list(get_args(kind))}
    return {"type": _JSON_TYPES[kind]} if kind in _JSON_TYPES else _property(get_args(kind)[0])


def describe(name: str, tool: type[Tool]) -> types.Tool:
    fields = _fields(tool).values()
    schema: Data = {"type": "object", "properties": {f.name: _property(f.type) for f in fields}}
    if required := [field.name for field in fields if field.default is attrs.NOTHING]:
        schema["required"] = required
    return types.Tool(
        name=name,
        description=guide.TOOLS[name],
        input_schema=schema,
        annotations=types.ToolAnnotations(
            read_only_hint=tool.read_only,
            destructive_hint=None if tool.read_only else tool.destructive,
            open_world_hint=False,
        ),
        _meta={"anthropic/alwaysLoad": True} if tool.always_load else None,
    )


async def call(context: Context, name: str, arguments: Data) -> types.CallToolResult:
    session, tool = context.session, TOOLS.get(name)
    failed = True
    try:
        if tool is None:
            raise Refusal(f"There is no tool {brief(name, 40)}." + did_you_mean(near(name, TOOLS)))
        await session.settle()
        parts = [await load_typed(tool, arguments).run(context)]
        failed = False
    except (Refusal, OSError) as error:
        parts = [explain(error)]
    except Exception as error:
        log.exception("%s failed", name)
        parts = [f"{name} failed ({type(error).__name__}). Details are in {session.base.log}."]
    if tool and (unknown := sorted(arguments.keys() - _fields(tool).keys())):
        parts.append(results.ignored(unknown))
    if session.agent and tool is not WaitForMessages:
        mailbox = session.agent.mailbox
        if mentions := mailbox.unread.name_mentions(mailbox.is_held):
            parts.append(results.still_unread(mentions, session.agent.name))
    content = types.TextContent(type="text", text=well_formed("\n".join(parts)))
    return types.CallToolResult(content=[content], is_error=failed)
