"""Base class and context for tools."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args, get_origin

import attrs
from attrs import frozen

from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError
from agent_rooms.delivery.call import Call
from agent_rooms.delivery.route import Route
from agent_rooms.messages.names import check_visible, parse_room
from agent_rooms.server import guide
from agent_rooms.session.host import MAX_WAIT
from agent_rooms.session.session import Session

if TYPE_CHECKING:
    from agent_rooms.session.agent import Agent

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


@frozen
class Context:
    session: Session
    route: Route
    # Problems with the settings, reported on every registration.
    warnings: tuple[str, ...] = ()
    # AGENT_ROOMS_NAME and AGENT_ROOMS_JOIN, unparsed.
    launch_name: str = ""
    launch_rooms: str = ""
    call: Call = attrs.Factory(Call)

    @property
    def agent(self) -> "Agent":
        """Raises UserError if the session has no name."""
        return self.session.require_agent()

    def room(self, typed: str) -> str:
        """Parse a room name, rejecting other agents' direct conversations."""
        room = parse_room(typed, self.session.name)
        check_visible(room, self.session.name)
        return room

    def seconds(self, field: str, seconds: float) -> float:
        """Validate a wait, and cap it at the host's limit."""
        if not 0 <= seconds <= MAX_WAIT:
            raise UserError(f"{field} must be from 0 to {MAX_WAIT} seconds, not {seconds:g}.")
        return min(seconds, self.route.host.longest_wait)


class Tool:
    """An attrs class whose fields are the tool's arguments. List each one in `toolbox.TOOLS`."""

    read_only: ClassVar[bool] = False
    destructive: ClassVar[bool] = False
    # True if a woken agent needs it without a tool search.
    always_load: ClassVar[bool] = False
    # False if it would change the main agent's name, rooms, status or unread messages.
    for_subagents: ClassVar[bool] = True

    @property
    def blocks(self) -> bool:
        """True if this call may wait, in which case the host may time out first."""
        return False

    async def run(self, context: Context) -> str:
        raise NotImplementedError


def fields_of(tool: type[Tool]) -> dict[str, "attrs.Attribute[Any]"]:
    return attrs.fields_dict(tool)  # type: ignore[arg-type]  # Every subclass is an attrs class.


def describe(name: str, tool: type[Tool]) -> Data:
    """Describe a tool for `tools/list`, omitting hints that equal MCP's defaults."""
    fields = fields_of(tool).values()
    schema: Data = {"type": "object", "properties": {f.name: _schema(f.type) for f in fields}}
    if required := [field.name for field in fields if field.default is attrs.NOTHING]:
        schema["required"] = required
    hints = {"readOnlyHint": True} if tool.read_only else {"destructiveHint": tool.destructive}
    return {
        "name": name,
        "description": guide.TOOLS[name],
        "inputSchema": schema,
        "annotations": hints | {"openWorldHint": False},
    } | ({"_meta": {"anthropic/alwaysLoad": True}} if tool.always_load else {})


def _schema(kind: Any) -> Data:
    """Return the JSON Schema for a field's type, treating `X | None` as `X`."""
    if get_origin(kind) is Literal:
        return {"type": "string", "enum": list(get_args(kind))}
    if get_origin(kind) is tuple:
        return {"type": "array", "items": _schema(get_args(kind)[0])}
    return {"type": _JSON_TYPES[kind]} if kind in _JSON_TYPES else _schema(get_args(kind)[0])
