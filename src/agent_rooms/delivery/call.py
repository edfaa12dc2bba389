"""The delivery state of one tool call."""

from attrs import Factory, define

from agent_rooms.delivery.position import ReadStage
from agent_rooms.messages.message import Message


@define
class Call:
    # The host's id for the call, if it gives one.
    id: str = ""
    by_subagent: bool = False
    # The mentions in its result, each with the stages to unmark if the call is cancelled.
    shown: list[tuple[Message, list[ReadStage]]] = Factory(list)
