"""Choosing what a removal takes from a room, so that nothing changes for what remains.

The state of a room follows from its messages, so removing one can change another. Without task 1,
a task 2 that was dropped with it would be owed again. Two rules prevent that:

1. A *thread* goes whole or not at all. That is a message with all that is tied to it by `reply_to`
   or `after`, in either direction, and so it includes a task's steps and its queue.
2. A mention can also be answered from outside its thread. If the answer goes and the mention stays,
   the mention's file records who has answered it, in `answered`.
"""

from collections.abc import Iterable, Sequence

from attrs import evolve

from agent_rooms.messages.message import Message
from agent_rooms.messages.names import ALL
from agent_rooms.tasks.open_work import OpenWork


class Threads:
    """The threads of one room, as a union-find structure over `seq`."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages = messages
        self._parent: dict[int, int] = {}
        for message in messages:
            for other in filter(None, (message.reply_to, message.after)):
                self._parent[self._root(message.seq or 0)] = self._root(other)

    def holding(self, messages: Iterable[Message]) -> set[Message]:
        """Return these messages, and all others in their threads."""
        given = set(messages)
        roots = {self._root(message.seq) for message in given if message.seq}
        return given.union(m for m in self._messages if m.seq and self._root(m.seq) in roots)

    def _root(self, seq: int) -> int:
        while (parent := self._parent.get(seq, seq)) != seq:
            self._parent[seq] = self._parent.get(parent, parent)
            seq = parent
        return seq


def newly_answered(
    messages: Sequence[Message], staying: set[Message], work: OpenWork
) -> list[Message]:
    """Return the messages that rule 2 changes, as they are to be stored.

    `work` is what is open among all of the room's `messages`.
    """
    before = _awaited(work)
    names: dict[Message, set[str]] = {}
    for message, name in _awaited(OpenWork.of(m for m in messages if m in staying)) - before:
        names.setdefault(message, set()).add(name)
    # Whatever an agent says answers an earlier `@all`, or a mention that asked for nothing.
    spoke_later: set[str] = set()
    replies = {(message.reply_to, message.author) for message in staying}
    for message in reversed(messages):
        if message not in staying:
            if message.kind == "agent":
                spoke_later.add(message.author)
            continue
        mentioned = spoke_later if ALL in message.mentions else spoke_later & set(message.mentions)
        for name in mentioned:
            if (message, name) not in before and (message.seq, name) not in replies:
                names.setdefault(message, set()).add(name)
    return [
        evolve(message, answered=tuple(sorted(new.union(message.answered))))
        for message, new in names.items()
        if not new.issubset(message.answered)
    ]


def in_safe_order(going: Sequence[Message]) -> list[Message]:
    """Order messages so that a removal which is cut short brings no task back to life.

    Queued tasks go first, the last of them first. Then every message goes before its replies.
    """
    return [*(m for m in reversed(going) if m.after), *(m for m in going if not m.after)]


def _awaited(work: OpenWork) -> set[tuple[Message, str]]:
    return {(message, name) for name in work.awaiting for message in work.awaited_from(name)}
