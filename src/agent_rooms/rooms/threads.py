"""Threads, and the two rules that stop a removal from changing the messages that remain.

Task states and open mentions are computed from a room's messages, so removing one can change
the meaning of another. If task 2 was queued after task 1 and dropped with it, removing only task 1
would reopen task 2. `removal.py` lists the messages that must stay, and then:

1. A *thread* is removed whole or not at all. A thread is all the messages connected by `reply_to`
   or `after`, in either direction, so it includes a task's steps and its queue. One recent reply
   keeps the whole thread, however old the rest is.
2. A mention can also be answered from outside its thread. If the answer is removed and the mention
   stays, the mention's file is rewritten with the answer's author in `answered`.
"""

from collections.abc import Iterable, Sequence

from attrs import evolve

from agent_rooms.messages.answers import answers
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import ALL, is_user
from agent_rooms.tasks.open_work import OpenWork


class Threads:
    """The threads of one room, as a union-find structure over `seq`."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages = messages
        self._parent: dict[int, int] = {}
        for message in messages:
            for other in filter(None, (message.reply_to, *message.tied_to)):
                self._parent[self._root(message.seq or 0)] = self._root(other)

    def containing(self, messages: Iterable[Message]) -> set[Message]:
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
    """Return the messages that rule 2 rewrites. `work` is what is open before the removal."""
    before = _awaited(work)
    names: dict[Message, set[str]] = {}
    by_seq = {message.seq: message for message in staying}
    for seq, name in _awaited(OpenWork.of(m for m in messages if m in staying)) - before:
        names.setdefault(by_seq[seq], set()).add(name)
    # Any message from an agent answers an earlier `@all`, or a mention that asked for nothing.
    spoke_later: dict[str, list[Message]] = {}
    unfinished = {task.message.seq for task in work.tasks}
    users_messages: list[Message] = []
    replies = {(message.reply_to, message.author) for message in staying}
    for message in reversed(messages):
        if message not in staying:
            if message.kind == "agent":
                spoke_later.setdefault(message.author, []).append(message)
            elif is_user(message.author):
                users_messages.append(message)
            continue
        mentioned = {n for n in spoke_later if ALL in message.mentions or n in message.mentions}
        if message.seq in unfinished:  # A task that a reopening brought back is not in `before`.
            mentioned = {n for n in mentioned if any(answers(m, message) for m in spoke_later[n])}
        asked = (m for m in users_messages if m.author in message.mentions)
        for name in mentioned | {later.author for later in asked if answers(later, message)}:
            if (message.seq, name) not in before and (message.seq, name) not in replies:
                names.setdefault(message, set()).add(name)
    return [
        evolve(message, answered=tuple(sorted(new.union(message.answered))))
        for message, new in names.items()
        if not new.issubset(message.answered)
    ]


def in_safe_order(going: Sequence[Message]) -> list[Message]:
    """Order messages so that an interrupted removal reopens no task.

    Queued tasks go first, in reverse order. Then every message goes before its replies.
    """
    return [*(m for m in reversed(going) if m.after), *(m for m in going if not m.after)]


def _awaited(work: OpenWork) -> set[tuple[int | None, str]]:
    awaited = {(m.seq, name) for name in work.awaiting for m in work.awaited_from(name)}
    return awaited | {(mention.seq, mention.name) for mention in work.mentions}
