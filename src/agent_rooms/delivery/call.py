"""This module holds what the agent needs to know about one tool call."""

from attrs import Factory, define

from agent_rooms.delivery.position import ReadStage
from agent_rooms.messages.message import Message


@define
class Call:
    # The host's id for the call, if it gives one.
    id: str = ""
    by_subagent: bool = False
    # The mentions that its result is to show, each with the stages that it had not yet reached.
    # If the call is cancelled, they are put back as they were.
    shown: list[tuple[Message, list[ReadStage]]] = Factory(list)
