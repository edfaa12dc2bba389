"""What a machine reports to the others about its agents' work.

An agent may be waiting for its own user, or in a room that is not shared. So its own machine
computes its standing, and the asker's machine decides whom to notify.
"""

from typing import Literal

from attrs import frozen

from agent_rooms.messages.message import Message
from agent_rooms.messages.names import is_remote
from agent_rooms.session.agent_state import AgentState


@frozen(kw_only=True)
class RemoteTask:
    room: str
    id: str
    # None if the standing follows from the agent's state alone.
    standing: Literal["waiting", "held"] | None = None
    on: tuple[str, ...] = ()
    reminded: bool = False


@frozen(kw_only=True)
class RemoteWork(AgentState):
    """An agent's state as its own machine reports it."""

    waits_for: tuple[str, ...] = ()
    tasks: tuple[RemoteTask, ...] = ()


def global_id(message: Message, here: str) -> str:
    """Return the id by which every machine knows a message: its origin, and its `at` there."""
    return message.id if is_remote(message.sender) else f"{here}:{message.at}"


def split_id(id: str) -> tuple[str, int]:
    """Split a global id into its machine and its `at`. For any other id, the `at` is 0."""
    machine, _, at = id.partition(":")
    return machine, int(at) if at.isdecimal() and len(at) < 20 else 0


def origin_at(message: Message) -> int:
    """Return a message's `at` on the machine that sent it."""
    return (split_id(message.id)[1] if is_remote(message.sender) else 0) or message.at
