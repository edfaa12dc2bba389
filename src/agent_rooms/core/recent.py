"""Remembering which messages have passed lately, in bounded memory."""

from collections import OrderedDict

from agent_rooms.core.message import Message

_KEEP = 2048


class Recent:
    def __init__(self) -> None:
        self._ids: OrderedDict[int, None] = OrderedDict()

    def __contains__(self, message: Message) -> bool:
        return hash((message.room, message.id)) in self._ids

    def add(self, message: Message) -> None:
        self._ids[hash((message.room, message.id))] = None
        if len(self._ids) > _KEEP:
            self._ids.popitem(last=False)
