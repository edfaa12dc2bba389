"""The rate limit, and the two counts that stop agents from answering each other for ever.

Each message from an agent has a *parent*, the message that it is assumed to answer:

- If the send mentions someone, the parent is the newest message addressed to this agent, in any
  room. The next message from someone whom the agent has just mentioned counts as addressed to it.
  Otherwise a loop in which only one side writes `@` would never be counted.
- For any other send, it is the newest message received in that room.
- The message being replied to may raise the counts, and never lowers them.
- Sending does not clear the parent, so two sends in one turn cannot reset a chain.

*Depth* catches fast loops. It is the parent's plus one, and resets to 0 on a sign of real work: a
parent more than three minutes old, or a finished task.

*Length* catches slow loops, such as a task that is assigned again and again. It is the parent's
plus one, however old the parent is, and only the user resets it. Its limit is 10 times the depth's.
"""

import math
from collections import deque

from attrs import frozen

from agent_rooms.common.errors import UserError
from agent_rooms.common.times import MINUTE
from agent_rooms.messages.answers import ends_the_wait_for
from agent_rooms.messages.message import CLOSE, STOP, Message
from agent_rooms.tasks.task import ENDING_STEPS

# An answer that took longer than this was work, not a loop.
PARENT_WINDOW = 3 * MINUTE
LENGTH_FACTOR = 10
# Assigning tasks takes many sends at once, so their rate limit is this many times higher.
WORK_FACTOR = 6


class RateLimit:
    """At most `limit` messages in any minute, where 0 is off. Times are monotonic seconds.

    Tasks and their steps are counted separately, and a step that ends a task is never refused.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._messages: deque[float] = deque()
        self._tasks: deque[float] = deque()

    def take(self, now: float, step: str | None = None) -> None:
        if not self._limit or step in ENDING_STEPS:
            return
        sends = self._tasks if step else self._messages
        limit, what = (WORK_FACTOR * self._limit, "tasks") if step else (self._limit, "messages")
        while sends and sends[0] <= now - 60:
            sends.popleft()
        if len(sends) >= limit:
            raise UserError(
                f"Not sent: the rate limit is {limit} {what} a minute. Try again in "
                f"{math.ceil(sends[0] + 60 - now)} s, with everything in one message."
            )
        sends.append(now)

    def refund(self, step: str | None = None) -> None:
        """Do not count the last send, since it failed."""
        sends = self._tasks if step else self._messages
        if sends and step not in ENDING_STEPS:
            sends.pop()


def brake_at(depth: int, length: int, *, close_from: int, stop_from: int) -> str | None:
    if stop_from and (depth >= stop_from or length >= LENGTH_FACTOR * stop_from):
        return STOP
    return CLOSE if depth >= close_from else None


@frozen
class _Parent:
    depth: int
    length: int
    time: int


def _as_parent(message: Message, now: int) -> _Parent:
    return _Parent(message.depth, message.chain_length, min(now, message.at))


def _is_recent(parent: _Parent, now: int) -> bool:
    return now - parent.time <= PARENT_WINDOW


class Chain:
    """One agent's candidate parents, which determine the counts of its next send."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._addressed: _Parent | None = None
        self._heard: dict[str, _Parent] = {}
        self._sent: _Parent | None = None
        self._asked: dict[str, Message] = {}
        self._lifted: dict[str, int] = {}
        self._prompted_at = 0

    def hear(self, message: Message, now: int) -> None:
        if message.is_history or (message.brake == STOP and self._came_before_the_user(message)):
            return
        addressed = message.is_for(self._name) or self._answers_me(message)
        if addressed:
            self._addressed = self._following(self._addressed, message, now)
        if message.brake == STOP and not addressed and not self._took_part(message, now):
            self._heard.pop(message.room, None)  # Other agents' loop must not stop a bystander.
        else:
            self._heard[message.room] = self._following(self._heard.get(message.room), message, now)

    def sent(self, message: Message, now: int) -> None:
        self._sent = _as_parent(message, now)
        if message.mentions:
            self._asked[message.room] = message

    def lift(self, room: str, at: int) -> None:
        """Clear every parent, because the user wrote in `room`, or resumed it, at `at`."""
        self._forget()
        self._lifted[room] = at

    def prompted(self, now: int) -> None:
        """Clear every parent, because the user typed in this agent's terminal."""
        self._forget()
        self._prompted_at = now

    def counts(
        self, room: str, *, mentions: bool, replied: Message | None, step: str | None, now: int
    ) -> tuple[int, int]:
        """Return the depth and the length of the agent's next send."""
        newest = self._addressed if mentions else self._heard.get(room)
        parents = [newest] if newest else []
        if replied and not self._came_before_the_user(replied):
            parents.append(_as_parent(replied, now))
        depth = max((parent.depth + 1 for parent in parents if _is_recent(parent, now)), default=0)
        length = max((parent.length + 1 for parent in parents), default=0)
        return 0 if step == "done" else depth, length

    def _forget(self) -> None:
        self._addressed = self._sent = None
        self._heard.clear()

    def _following(self, earlier: _Parent | None, message: Message, now: int) -> _Parent:
        """Make a message the parent. Unlike the user's, a script's does not reset the length."""
        parent = _as_parent(message, now)
        if message.kind != "script" or self._came_before_the_user(message):
            return parent
        # A notice follows from the agent's own last send, as when it hands work to a dead holder.
        before = [each.length for each in (earlier, self._sent) if each]
        return _Parent(parent.depth, max(before, default=parent.length), parent.time)

    def _came_before_the_user(self, message: Message) -> bool:
        return message.at <= max(self._lifted.get(message.room, 0), self._prompted_at)

    def _answers_me(self, message: Message) -> bool:
        question = self._asked.get(message.room)
        return (
            question is not None and not message.mentions and ends_the_wait_for(question, message)
        )

    def _took_part(self, stopped: Message, now: int) -> bool:
        """Return True if this agent recently sent in the second half of a stopped chain.

        Depth does not identify a chain. But the agents in a loop take turns, so each has sent in
        its second half, while a bystander's messages have a lower depth.
        """
        sent = self._sent
        return sent is not None and _is_recent(sent, now) and 2 * sent.depth + 2 >= stopped.depth
