"""Two brakes stop agents from answering each other for ever: a rate limit, and a depth limit.

A message's depth is its parent's plus one, or 0 without a parent:

- For a send that mentions someone, the parent is the newest message addressed to this agent, in
  any room. The next words of someone whom the agent has just mentioned count as addressed to it;
  otherwise a loop in which only one side writes `@` would stay at depth 0.
- For any other send, it is the newest message received in that room.
- The message being replied to may raise the depth, and never lowers it.
- Sending does not forget the parent, so two sends in one turn cannot reset a chain.
"""

import math
from collections import deque

from attrs import frozen

from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.message import CLOSE, STOP, Message
from agent_rooms.core.times import MINUTE

# An answer that took longer than this was work, not a loop.
PARENT_WINDOW = 3 * MINUTE


class RateLimit:
    """This allows at most `limit` sends in any minute, or any number if `limit` is 0.

    Its times are seconds on a steady clock.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._sends: deque[float] = deque()

    def take(self, now: float) -> None:
        """Count a send, or refuse it if the limit has been reached."""
        while self._sends and self._sends[0] <= now - 60:
            self._sends.popleft()
        if self._limit and len(self._sends) >= self._limit:
            raise Refusal(
                f"Not sent: the rate limit is {self._limit} messages a minute. Try again in "
                f"{math.ceil(self._sends[0] + 60 - now)} s, with everything in one message."
            )
        if self._limit:
            self._sends.append(now)

    def give_back(self) -> None:
        """Take the last send off the count, because it failed."""
        if self._sends:
            self._sends.pop()


def brake_at(depth: int, *, close_from: int, stop_from: int) -> str | None:
    """Return the brake for a message at this depth, if any. A `stop_from` of 0 never stops."""
    if stop_from and depth >= stop_from:
        return STOP
    return CLOSE if depth >= close_from else None


@frozen
class _Parent:
    depth: int
    time: int


def _as_parent(message: Message, now: int) -> _Parent:
    return _Parent(message.depth, min(now, message.at))


def _is_recent(parent: _Parent, now: int) -> bool:
    return now - parent.time <= PARENT_WINDOW


class Chain:
    """A chain remembers what one agent has heard lately, to find the depth of its next send."""

    def __init__(self, name: str) -> None:
        self._name = name
        # The newest message that was addressed to the agent, in any room.
        self._addressed: _Parent | None = None
        # The newest message that it received in each room.
        self._heard: dict[str, _Parent] = {}
        # Its own last send, and in each room its last send that mentioned someone.
        self._sent: _Parent | None = None
        self._asked: dict[str, Message] = {}
        # For each room, the `at` up to which a person has lifted its stops.
        self._lifted: dict[str, int] = {}

    def hear(self, message: Message, now: int) -> None:
        """Remember a message that the agent received as a possible parent of its next send."""
        if message.brake == STOP and self._was_lifted(message):
            return
        addressed = message.is_for(self._name) or self._answers_me(message, now)
        if addressed:
            self._addressed = _as_parent(message, now)
        if message.brake == STOP and not addressed and not self._took_part(message, now):
            self._heard.pop(message.room, None)  # Other agents' loop must not stop a bystander.
        else:
            self._heard[message.room] = _as_parent(message, now)

    def sent(self, message: Message, now: int) -> None:
        self._sent = _as_parent(message, now)
        if message.mentions:
            self._asked[message.room] = message

    def lift(self, room: str, at: int) -> None:
        """Start the count again, because a person has stepped in.

        Nothing heard so far is a parent any more, and nor is anything said in `room` up to `at`.
        """
        self._addressed = self._sent = None
        self._heard.clear()
        self._lifted[room] = at

    def depth(self, room: str, *, mentions: bool, replied: Message | None, now: int) -> int:
        """Return the depth of a send to `room`, by the rules at the top of this file."""
        parents = [self._addressed if mentions else self._heard.get(room)]
        if replied and not self._was_lifted(replied):
            parents.append(_as_parent(replied, now))
        return max((p.depth + 1 for p in parents if p and _is_recent(p, now)), default=0)

    def _was_lifted(self, message: Message) -> bool:
        return message.at <= self._lifted.get(message.room, 0)

    def _answers_me(self, message: Message, now: int) -> bool:
        """Say whether a message with no mention answers the agent's recent question in its room."""
        question = self._asked.get(message.room)
        return (
            question is not None
            and not message.mentions
            and message.answers(question)
            and _is_recent(_as_parent(question, now), now)
        )

    def _took_part(self, stopped: Message, now: int) -> bool:
        """Say whether the agent was in the chain that `stopped` ends, and not just a bystander.

        It was if it has sent lately, from about halfway down the chain or deeper.
        """
        sent = self._sent
        return sent is not None and _is_recent(sent, now) and 2 * sent.depth + 2 >= stopped.depth
